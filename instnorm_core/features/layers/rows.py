"""Which layers of a captured model deserve a closer look."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from instnorm_core.features.match.agreement import agreement
from instnorm_core.kernels.formats import as_floats
from instnorm_core.models.capture_file import Call
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.norm.layout import Layout
from instnorm_core.wording import count, number

FLOAT16_MAX = torch.finfo(torch.float16).max
TORCH_IS_OFF = "torch is off"
_ERROR_UNITS = 8  # Up to this, an error is the dtype's own rounding, whatever the tolerances say.
_NAME_CHARACTERS = 48
_PAGE_ROWS = 16


@dataclass(frozen=True)
class LayerRow:
    """One call of one layer, in a few numbers. docs/captures.md defines them."""

    name: str
    layout: Layout
    dtype: str
    mode: str
    eps: float
    std_range: tuple[float, float]  # The smallest and largest σ applied, ignoring NaN.
    eps_groups: int
    constant_groups: int
    nonfinite_groups: int
    largest: float
    overflow: str  # The first thing that float16 can't hold, or "none".
    torch_error: float
    marks: tuple[str, ...]

    @property
    def short_name(self) -> str:
        half = _NAME_CHARACTERS // 2
        fits = len(self.name) <= _NAME_CHARACTERS
        return self.name if fits else f"{self.name[:half]}…{self.name[-half:]}"


def layer_row(call: Call) -> LayerRow:
    """Measure one layer. The outputs that this computes are freed when it returns."""
    layer = call.layer
    case = Case(call.input, layer)
    low, high = map(as_floats, case.rows(case.x).aminmax(dim=1))
    peak, var = np.maximum(-low, high), case.applied.var
    finite = np.isfinite(peak)
    # Running statistics don't depend on the input, so a constant group does them no harm.
    constant = finite & (low == high) & (case.layout.group_size > 1)
    flattened = constant & (not case.running)
    dominated = var < case.eps
    with np.errstate(all="ignore"):
        mean = case.stats.mean
        squared = np.maximum(peak, np.maximum(high - mean, mean - low)) ** 2
        steps = {"input": peak} | (
            {"variance": var}
            if case.running
            else {"squares": squared, "sums": (var + mean**2) * case.layout.group_size}
        )
    overflow = next((k for k, size in steps.items() if (size[finite] > FLOAT16_MAX).any()), "none")
    gap = agreement(case).torch_vs_reference
    marks = {
        "NaN or ∞": not all(np.isfinite(a).all() for a in (peak, *case.parameters.values())),
        "ε dominates": (dominated & ~flattened).any(),
        "constant groups": flattened.any(),
        "float16 overflow": overflow not in ("none", "sums"),
        TORCH_IS_OFF: gap.outside_tolerance and gap.units > _ERROR_UNITS,
    }
    return LayerRow(
        call.name,
        case.layout,
        dtype_name(case.x.dtype),
        "train" if layer.training else "eval, running" if case.running else "eval",
        case.eps,
        (math.sqrt(np.fmin.reduce(var)), math.sqrt(np.fmax.reduce(var))),
        int(dominated.sum()),
        int(constant.sum()),
        int((~finite).sum()),
        float(peak[finite].max(initial=0)),
        overflow,
        gap.largest,
        tuple(mark for mark, applies in marks.items() if applies),
    )


def verdict(rows: Sequence[LayerRow]) -> str:
    """Say how many layers are marked, and for what. The sentence has no text from a user."""
    marked, total = sum(bool(row.marks) for row in rows), count(len(rows), "layer")
    if not marked:
        return f"Nothing stands out in {total}."
    reasons = Counter(mark for row in rows for mark in row.marks).most_common()
    listed = ", ".join(f"{mark} in {times:,}" for mark, times in reasons)
    return f"{marked:,} of {total} {'is' if marked == 1 else 'are'} marked: {listed}."


def extremes(rows: Sequence[LayerRow]) -> str:
    """Where the spread is smallest, and where torch is furthest off."""
    faintest = min(rows, key=lambda row: np.nan_to_num(row.std_range[0], nan=math.inf))
    worst = max(rows, key=lambda row: row.torch_error)
    off_scale = not faintest.std_range[0] or any(row.torch_error in (0, math.inf) for row in rows)
    return (
        f"The smallest σ is {number(faintest.std_range[0], 2)}, in {faintest.short_name}. "
        f"torch is furthest off in {worst.short_name}, by {number(worst.torch_error, 2)}."
        + " A 0 or an ∞ is drawn a step beyond the rest."
        * off_scale
    )


def table_pages(rows: Sequence[LayerRow], *, only_marked: bool) -> list[list[dict[str, str]]]:
    """The page's table as text, cut into pages that each fit a screen."""

    def share(groups: int, layout: Layout) -> str:
        return f"{groups:,} of {layout.groups:,}" if groups else "0"

    lines = [
        {
            "no.": str(index),
            "layer": row.short_name,
            "marks": ", ".join(row.marks),
            "shape": "×".join(map(str, row.layout.shape)),
            "group size": f"{row.layout.group_size:,}",
            "σ² < ε": share(row.eps_groups, row.layout),
            "constant": share(row.constant_groups, row.layout),
            "float16 risk": row.overflow,
            "torch error": number(row.torch_error, 2),
            "mode": row.mode,
        }
        for index, row in enumerate(rows)
        if row.marks or not only_marked
    ]
    return [lines[start : start + _PAGE_ROWS] for start in range(0, len(lines), _PAGE_ROWS)]


def to_csv(rows: Sequence[LayerRow]) -> str:
    """Every row, with whole names and unrounded numbers."""
    records = [
        {
            "layer": _inert(row.name),
            "axes": row.layout.axes,
            "shape": str(row.layout.shape),
            "dtype": row.dtype,
            "mode": row.mode,
            "eps": row.eps,
            "groups": row.layout.groups,
            "values per group": row.layout.group_size,
            "groups dominated by eps": row.eps_groups,
            "constant groups": row.constant_groups,
            "non-finite groups": row.nonfinite_groups,
            "smallest std": row.std_range[0],
            "largest std": row.std_range[1],
            "largest magnitude": row.largest,
            "float16 risk": row.overflow,
            "torch error": row.torch_error,
            "marks": ", ".join(row.marks),
        }
        for row in rows
    ]
    return pd.DataFrame(records).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, na_rep="nan")


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text

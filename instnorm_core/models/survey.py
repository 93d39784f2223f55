"""Which layers of one capture deserve a closer look."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from instnorm_core.kernels.formats import as_floats
from instnorm_core.measure.errors import differences
from instnorm_core.models.float16 import FAILING_ERROR, FORMS, TORCH_KERNEL, float16_errors
from instnorm_core.models.run import Call, Run
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.norm.layout import Layout
from instnorm_core.wording import NAME_IN_SENTENCE, count, listed, number, shortened

if TYPE_CHECKING:
    from pandas import DataFrame

_ERROR_UNITS = 8  # Up to this, an error is the dtype's own rounding, whatever the tolerances say.
_MOST_REASONS = 3  # Reasons for leaving layers out that one sentence gives.


@dataclass(frozen=True)
class LayerRow:
    """One call of one layer, in a few numbers. docs/layers.md defines them."""

    name: str
    layout: Layout  # As an instance norm.
    dtype: str
    mode: str
    eps: float  # NaN if it isn't known.
    std_range: tuple[float, float]  # The smallest and largest σ applied, ignoring NaN.
    eps_groups: int
    constant_groups: int
    nonfinite_groups: int
    largest: float
    float16_errors: tuple[float, ...]  # The largest error of each of the forms.
    float16_failures: tuple[int, ...]  # In how many groups each of them fails.
    torch_error: float
    marks: tuple[str, ...]

    @property
    def failing_forms(self) -> list[str]:
        """The ways of computing this layer that fail in float16."""
        return [form for form, groups in zip(FORMS, self.float16_failures, strict=True) if groups]


def layer_row(call: Call) -> LayerRow:
    """Measure one layer. The outputs that this computes are freed when it returns."""
    plain = replace(call, output=None).as_instance_norm()
    case = Case(plain.input, plain.layer)
    low, high = map(as_floats, case.rows(case.x).aminmax(dim=1))
    peak, var = np.maximum(-low, high), case.applied.var
    finite = np.isfinite(peak)
    # Running statistics don't depend on the input, so a constant group does them no harm.
    constant = finite & (low == high) & (case.layout.group_size > 1)
    flattened = constant & (not case.running)
    eps = case.eps if call.eps_known else math.nan
    dominated = var < eps
    half = float16_errors(case)
    failures = dict(zip(FORMS, (half > FAILING_ERROR).sum(axis=1).tolist(), strict=True))
    error = differences(case, case.torch_y)[2]
    others = (call.layer.weight, call.layer.bias, *(case.running or ()))
    extremes = () if call.output is None else map(as_floats, call.output.aminmax())
    marks = {
        "NaN or ∞": not all(
            np.isfinite(values).all() for values in (peak, *others, *extremes) if values is not None
        ),
        "ε dominates": (dominated & ~flattened).any(),
        "constant groups": flattened.any(),
        "float16 fails": failures[TORCH_KERNEL],
        "hand-written float16 fails": any(failures.values()) and not failures[TORCH_KERNEL],
        "torch is off": error.outside_tolerance and error.units > _ERROR_UNITS,
    }
    return LayerRow(
        call.name,
        case.layout,
        dtype_name(case.x.dtype),
        "train" if call.layer.training else "eval, running" if case.running else "eval",
        eps,
        (math.sqrt(np.fmin.reduce(var)), math.sqrt(np.fmax.reduce(var))),
        int(dominated.sum()),
        int(constant.sum()),
        int((~finite).sum()),
        float(peak[finite].max(initial=0)),
        tuple(half.max(axis=1).tolist()),
        tuple(failures.values()),
        error.largest,
        tuple(mark for mark, applies in marks.items() if applies),
    )


def verdict(rows: Sequence[LayerRow]) -> str:
    """Say how many layers are marked, and for what. The sentence has no text from a user."""
    marked, total = sum(bool(row.marks) for row in rows), count(len(rows), "layer")
    if not marked:
        return (
            f"Nothing stands out in {total}. Each was checked for NaN and ∞, constant groups, a "
            f"variance below ε, torch's own error, and {len(FORMS)} ways of running it in float16."
        )
    reasons = Counter(mark for row in rows for mark in row.marks).most_common()
    causes = ", ".join(f"{mark} in {times:,}" for mark, times in reasons)
    return f"{marked:,} of {total} {'is' if marked == 1 else 'are'} marked: {causes}."


def spread_sentence(rows: Sequence[LayerRow]) -> str:
    """Say where the spread is smallest."""
    faintest = min(rows, key=lambda row: np.nan_to_num(row.std_range[0], nan=math.inf))
    return f"The smallest σ is {number(faintest.std_range[0], 2)}, in {shortened(faintest.name)}."


def float16_sentence(rows: Sequence[LayerRow]) -> str:
    """Say in how many layers each way of computing the norm fails in float16."""
    failing = Counter(form for row in rows for form in row.failing_forms)
    fails = [f"{form} fails in {count(failing[form], 'layer')}" for form in FORMS if failing[form]]
    holding = [i for i, form in enumerate(FORMS) if not failing[form]]
    if not holding:
        return f"In float16, {listed(fails)}."
    worst = number(max(row.float16_errors[i] for row in rows for i in holding), 2)
    rest = f"largest error of {listed([FORMS[i] for i in holding])} is {worst} σ."
    return f"In float16, {listed(fails)}. The {rest}" if fails else f"In float16, the {rest}"


def left_out_sentence(run: Run) -> str:
    """Say which layers weren't recorded and why, or nothing if all were."""
    names = defaultdict[str, list[str]](list)
    for name, reason in run.left_out.items():
        names[reason].append(name)
    parts = [
        f"Nothing was recorded of {shortened(first, NAME_IN_SENTENCE)}"
        + f" and {len(others):,} more like it" * bool(others)
        + f": {reason}"
        for reason, (first, *others) in names.items()
    ]
    if rest := sum(map(len, list(names.values())[_MOST_REASONS:])):
        parts[_MOST_REASONS:] = [f"The capture's left_out lists {rest:,} more."]
    return " ".join(parts)


def text_rows(rows: Sequence[LayerRow]) -> list[dict[str, str]]:
    """The table for reading, with short names and rounded numbers."""

    def share(groups: int, layout: Layout) -> str:
        return f"{groups:,} of {layout.groups:,}" if groups else "0"

    return [
        {
            "no.": str(index),
            "layer": shortened(row.name),
            "marks": ", ".join(row.marks),
            "shape": "×".join(map(str, row.layout.shape)),
            "σ² < ε": "ε unknown" if math.isnan(row.eps) else share(row.eps_groups, row.layout),
            "constant": share(row.constant_groups, row.layout),
            "float16 risk": ", ".join(row.failing_forms) or "none",
            "groups failing": share(max(row.float16_failures), row.layout),
            "torch error": number(row.torch_error, 2),
            "mode": row.mode,
        }
        for index, row in enumerate(rows)
    ]


def table(rows: Sequence[LayerRow]) -> "DataFrame":
    """The table with whole names and unrounded numbers."""
    from pandas import DataFrame  # Slow to import, and no first screen needs it.

    return DataFrame(
        {
            "layer": row.name,
            "axes": row.layout.axes,
            "shape": row.layout.shape,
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
            "float16 risk": ", ".join(row.failing_forms) or "none",
            **{f"float16 error, {f}": e for f, e in zip(FORMS, row.float16_errors, strict=True)},
            "torch error": row.torch_error,
            "marks": ", ".join(row.marks),
        }
        for row in rows
    )

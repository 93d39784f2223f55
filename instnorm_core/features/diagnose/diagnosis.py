"""From two tensors to a verdict."""

from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.alignments import (
    MAX_GROUPS,
    Alignment,
    alignments,
    coarsest,
    coarsest_format,
)
from instnorm_core.features.diagnose.causes import CAUSES, Finding
from instnorm_core.features.diagnose.evidence import Evidence, gather
from instnorm_core.features.diagnose.fits import errors, fit
from instnorm_core.features.diagnose.formulas import Prediction, determined_eps, intended, predict
from instnorm_core.features.diagnose.search import Explanation, search
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.errors import reference_lines
from instnorm_core.measure.maps import GroupMap
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.measure.window import group_name
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name, float_tensor
from instnorm_core.norm.layer import Options
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.wording import count, number

Verdict = Literal["matches", "explained", "ambiguous", "unexplained"]
_DRAWN = 400  # Points in the scatter plot.


@dataclass(frozen=True)
class Errors:
    """y against one account of it: the largest error, overall and in each group."""

    largest: float
    outside_tolerance: int
    worst_index: tuple[int, int]
    worst_group: str
    groups: GroupMap


@dataclass(frozen=True)
class Scatter:
    """Evenly spaced values of the group with the largest error, and the line intended for them."""

    x: Array
    y: Array
    intended: Array
    omission: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Why y differs from what was intended. `rivals` are the sets of causes that would each do.

    `after` is the error that the first of them leaves. `weight` and `bias` are as recovered.
    """

    verdict: Verdict
    sentence: str
    findings: dict[str, Finding]
    rivals: tuple[tuple[str, ...], ...]
    eps: float | None
    weight: Array | None
    bias: Array | None
    before: Errors
    after: Errors | None
    scatter: Scatter
    layout: Layout
    dtypes: tuple[str, str]

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(self.findings)

    @property
    def improves(self) -> bool:
        """Whether accounting for the cause removes most of the error."""
        return self.after is not None and self.after.largest < self.before.largest / 2

    @property
    def error_sentence(self) -> str:
        before, after = self.before, self.after
        if not before.largest:
            return "y equals the float64 reference."
        sentence = f"The largest error is {number(before.largest, 2)}, in {before.worst_group}"
        if after and self.improves:
            which = "the cause" if self.verdict == "explained" else "the first explanation"
            sentence += f", and {number(after.largest, 2)} after accounting for {which}"
        elif after and after.outside_tolerance:
            sentence += ". Most of it is the rounding of single values, which can't be undone"
        if not before.outside_tolerance:
            return f"{sentence}."
        return (
            f"{sentence}. {before.outside_tolerance:,} of {count(self.layout.size, 'value')} are "
            "outside assert_close's tolerances."
        )

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.sentence}", self.error_sentence]
        for name, finding in self.findings.items():
            lines += [name, f"  known from {finding.known_for}", f"  fix: {finding.fix}"]
        x, y = self.dtypes
        if self.verdict == "ambiguous":
            lines.append(
                f"Run probe({self.layout.shape}, batched={self.layout.batched}) through it."
            )
        return "\n".join([*lines, f"Read x as {self.layout}, {x}; y is {y}."])


def diagnose(x: Array | Tensor, y: Array | Tensor, **options: Unpack[Options]) -> Diagnosis:
    """Find out why another implementation's output isn't what was intended.

    Args:
        x: The layer's input.
        y: The other implementation's output for `x`.
        options: Those of `instance_norm`. They say what was intended.
    """
    return diagnosis(Case.of(x, **options), y)


@remembered
def remembered_diagnosis(case: Case, output: Loaded) -> Diagnosis:
    return diagnosis(case, output.tensor)


@np.errstate(all="ignore")
def diagnosis(case: Case, output: Array | Tensor) -> Diagnosis:
    layout, y = case.layout, float_tensor(output).detach().contiguous()
    if not layout.size:
        raise InstNormError(f"A diagnosis needs values, but {layout} is empty. Pass a sample.")
    candidates = [a for a in alignments(case.x, y, layout) if a.x[..., 0].numel() <= MAX_GROUPS]
    if layout.groups > MAX_GROUPS or not candidates:
        raise InstNormError(
            f"A diagnosis takes up to {MAX_GROUPS:,} groups, but {layout} has more. Pass a part of "
            "the batch, or check which axis holds the channels."
        )
    before, scatter = _against_intended(case, candidates[0])
    details = scatter, layout, (dtype_name(case.x.dtype), dtype_name(y.dtype))

    if y.shape == case.x.shape and not before.outside_tolerance:
        sentence = "y is what was intended, within torch.testing.assert_close's tolerances."
        seen = gather(case, candidates[0], y.dtype)
        eps = determined_eps(seen, intended(seen)) if seen else None
        return Diagnosis("matches", sentence, {}, (), eps, None, None, before, None, *details)

    playing = search(case, candidates, coarsest_format(y))
    if not playing:
        sentence = "No known cause fits. Check that y is this layer's own output for this very x."
        return Diagnosis("unexplained", sentence, {}, (), None, None, None, before, None, *details)

    rivals = tuple(dict.fromkeys(tuple(c for c in CAUSES if c in e.causes) for e in playing))
    findings = {
        name: describe(next(e for e in playing if name in e.causes))
        for name, describe in CAUSES.items()
        if any(name in causes for causes in rivals)
    }
    after = _after(playing[0], layout)
    affine = next((e.expected for e in playing if "affine" in e.causes), None)
    weight, bias = (affine.weight[0].copy(), affine.bias[0].copy()) if affine else (None, None)
    verdict: Verdict = "explained" if len(rivals) == 1 else "ambiguous"
    if verdict == "explained":
        sentence = _sentence("; ".join(finding.how for finding in findings.values()))
    else:
        options = " or ".join(" with ".join(causes) for causes in rivals)
        sentence = f"This input can't tell whether the cause is {options}. A probe input should."
    values = {e.eps for e in playing}
    eps = values.pop() if len(values) == 1 else None
    return Diagnosis(
        verdict, sentence, findings, rivals, eps, weight, bias, before, after, *details
    )


def _sentence(text: str) -> str:
    """With a capital, unless it starts with a symbol such as x or ε."""
    is_word = text.split()[0].isalpha() and len(text.split()[0]) > 1
    return f"{text[0].upper() if is_word else text[0]}{text[1:]}."


def _against_intended(case: Case, alignment: Alignment) -> tuple[Errors, Scatter]:
    """Where the shapes differ, this is the error that is left once the axes are lined up."""
    layout = case.layout
    if alignment.x.shape[1] == layout.channels and alignment.x.is_contiguous():
        formula = reference_lines(case)[:, :5].reshape(layout.samples, layout.channels, 5)
    else:
        seen = Evidence.of(case, alignment, fit(alignment.x, alignment.y), alignment.y.dtype)
        formula = _predicted(predict(seen, intended(seen)))
    before = _errors(alignment, formula, layout)
    size = alignment.x.shape[2]
    kept = (*before.worst_index, slice(None, None, -(-size // _DRAWN)))
    x, y = as_floats(alignment.x[kept]), as_floats(alignment.y[kept])
    unit, mean, rest, scale, bias = formula[before.worst_index]
    omission = f"Showing {len(x)} of that group's {size:,} values." if len(x) < size else ""
    return before, Scatter(x, y, ((x * unit - mean) - rest) * scale + bias, omission)


def _after(found: Explanation, layout: Layout) -> Errors:
    """A cause in the arithmetic has no exact line, so each group keeps the one fitted to it."""
    if not found.rounding:
        return _errors(found.alignment, _predicted(found.expected), layout)
    fits, cast = found.seen.fits, found.seen.cast
    return _errors(found.alignment, _line(fits.mean, fits.slope, fits.level), layout, cast)


def _predicted(expected: Prediction) -> Array:
    return _line(expected.formula.grouping.mean, expected.slope, expected.bias)


def _line(mean: Array, slope: Array, level: Array) -> Array:
    return np.stack(np.broadcast_arrays(1.0, mean, 0.0, slope, level), axis=-1)


def _errors(
    alignment: Alignment, formula: Array, layout: Layout, cast: torch.dtype | None = None
) -> Errors:
    tolerances = TOLERANCES[coarsest(alignment.x.dtype, alignment.y.dtype)]
    largest, outside = errors(alignment.x, alignment.y, formula, *tolerances, cast)
    if largest.shape != (layout.samples, layout.channels):
        layout = layout_of(alignment.x.shape[not layout.batched :], layout.batched)
    worst = group_name(layout, int(largest.argmax()))
    index = divmod(int(largest.argmax()), largest.shape[1])
    return Errors(
        float(largest.max()), outside, index, worst, GroupMap.of(layout, largest, worst=True)
    )

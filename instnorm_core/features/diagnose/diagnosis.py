"""From two tensors to a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.alignments import MAX_GROUPS, Alignment
from instnorm_core.features.diagnose.causes import APPLIED, NAMES
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.figures import error_maps, position_map, worst_group
from instnorm_core.features.diagnose.findings import Code, Findings
from instnorm_core.features.diagnose.fits import Distances, distances, line
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.pair import Pair
from instnorm_core.features.diagnose.ranking import Explanation
from instnorm_core.features.diagnose.rounding import allowed_errors, at_extremes, residuals
from instnorm_core.features.diagnose.search import determined_eps, search
from instnorm_core.features.diagnose.where import Where
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.kernels.strides import contiguous
from instnorm_core.markup import code_block, plain
from instnorm_core.measure.errors import reference_lines
from instnorm_core.measure.maps import GroupMap
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.measure.window import group_name
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name, float_tensor
from instnorm_core.norm.layer import Options
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.wording import count, number

Verdict = Literal["matches", "explained", "ambiguous", "unexplained"]
ROUNDING = {"folded_mean", "low_precision"}  # The causes that a correct implementation can have.
_DRAWN = 400  # Points in the scatter plot.


@dataclass(frozen=True)
class Errors:
    """y against one account of it: the largest error, overall and in each group."""

    largest: float
    outside_tolerance: int
    worst_group: str
    groups: GroupMap

    @classmethod
    def of(cls, errors: Distances, layout: Layout) -> "Errors":
        largest = errors.largest
        if largest.shape != (layout.samples, layout.channels):  # Another alignment's groups.
            shape = (*largest.shape, len(errors.by_position))
            layout = layout_of(shape[not layout.batched :], layout.batched)
        worst, groups = (
            group_name(layout, int(largest.argmax())),
            GroupMap.of(layout, largest, worst=True),
        )
        return cls(float(largest.max()), int(errors.outside.sum()), worst, groups)


@dataclass(frozen=True)
class Scatter:
    """Evenly spaced values of the group with the largest error, and the line intended for them."""

    x: Array
    y: Array
    intended: Array
    omission: str


@dataclass(frozen=True, repr=False)
class Diagnosis(Drawn):
    """Why y differs from what was intended. It is true only if y matches.

    `rivals` are the sets of causes that would each explain y, and `after` is the error that the
    first of them leaves. `weight` and `bias` are those that y shows.
    """

    verdict: Verdict
    sentence: str
    where: Where
    before: Errors
    scatter: Scatter
    layout: Layout
    dtypes: tuple[str, str]
    lined_up: str  # A sentence, if y's axes had to be reordered before its errors were measured.
    findings: Findings
    rivals: tuple[tuple[str, ...], ...] = ()
    eps: float | None = None
    weight: Array | None = None
    bias: Array | None = None
    after: Errors | None = None

    def __bool__(self) -> bool:
        return self.verdict == "matches"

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
        if before.outside_tolerance in (0, self.where.values):
            return f"{sentence}."
        outside = count(before.outside_tolerance, "value")
        return f"{sentence}. With rounding errors, assert_close would reject {outside}."

    def document(self) -> Document:
        figures = [*error_maps(self), position_map(self), worst_group(self)]
        blocks = Document([f"**{self.verdict.capitalize()}.** {plain(self.sentence)}"])
        blocks += [plain(f"{self.lined_up} {self.where.sentence} {self.error_sentence}"), figures]
        for name, (how, known_for, fix) in self.findings.items():
            blocks += [f"**`{name}`**: {plain(f'{how}. Known from {known_for}.')}", code_block(fix)]
        return blocks

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.sentence}", self.lined_up, self.where.sentence]
        lines.append(self.error_sentence)
        for name, finding in self.findings.items():
            lines += [name, f"  {finding.how}"] if self.verdict == "ambiguous" else [name]
            fix = finding.fix.replace("\n", "\n       ")
            lines += [f"  known from {finding.known_for}", f"  fix: {fix}"]
        if self.verdict == "ambiguous":
            lines.append("To settle it, pass the function to verify, or run a probe through it.")
        x, y = self.dtypes
        return "\n".join(filter(None, [*lines, f"Read x as {self.layout}, {x}; y is {y}."]))


def diagnose(x: Array | Tensor, y: Array | Tensor, **options: Unpack[Options]) -> Diagnosis:
    """Find out why another implementation's output isn't what was intended.

    Args:
        x: The layer's input.
        y: The other implementation's output for `x`.
        options: Those of `instance_norm`. They say what was intended.
    """
    return diagnosis(Case.of(x, **options), y, arrays=not isinstance(y, Tensor))


@remembered
def remembered_diagnosis(case: Case, output: Loaded, channels_last: bool = False) -> Diagnosis:
    """For the dashboard, whose cases are channels-first even where their file is not."""
    if channels_last:
        case = Case(case.x.movedim(int(case.layout.batched), -1), case.layer, channels_last)
    return diagnosis(case, output.tensor, arrays=True)


@np.errstate(all="ignore")
def diagnosis(case: Case, output: Array | Tensor, *, arrays: bool = False) -> Diagnosis:
    """`arrays` says that a fix which reorders y should be written for NumPy."""
    code, y = Code(case, arrays), contiguous(float_tensor(output).detach())
    alignments = _alignments(code, y)
    seen = Evidence.of(_first(alignments, case, y), code)
    shape = tuple(seen.alignment.x.shape[not case.layout.batched :])
    layout = layout_of(shape, case.layout.batched)
    pair, scatter = _against_intended(seen)
    before = Errors.of(pair.errors, layout)
    dtypes = dtype_name(case.x.dtype), dtype_name(y.dtype)
    lined_up = "y's axes were lined up with x's first." * bool(seen.alignment.findings)
    facts = Where.of(pair, layout), before, scatter, case.layout, dtypes, lined_up

    if not seen.alignment.findings and not before.outside_tolerance:
        sentence = "y is what was intended, within torch.testing.assert_close's tolerances."
        return Diagnosis("matches", sentence, *facts, {}, eps=determined_eps(pair.formula, seen))
    if not (found := search(pair, chain(alignments, _further(seen.alignment, code)))):
        return Diagnosis("unexplained", _nothing_fits(seen), *facts, {})
    verdict, sentence, details = _conclusion(found)
    return Diagnosis(verdict, sentence, *facts, **details)


def _alignments(code: Code, y: Tensor) -> Iterator[Alignment]:
    """Every alignment that the shapes allow, the intended one first."""
    case, channel = code.case, -1 if code.case.channels_last else 1
    x, y = (case.x, y) if case.layout.batched else (case.x[None], y[None])
    if (given := x.movedim(1, channel)).shape == y.shape:
        yield Alignment.along(x, y.movedim(channel, 1), {})
    for cause in APPLIED if y.ndim == x.ndim else ():
        yield from cause.alignments(given, y, code)


def _further(first: Alignment, code: Code) -> Iterator[Alignment]:
    """The alignments of y once its axes are lined up, and once γ and β are taken out of it."""
    case, channel = code.case, -1 if code.case.channels_last else 1
    if first.groups != (case.layout.samples, case.layout.channels):
        return
    for bare in [False] * bool(first.findings) + [True] * case.affine:
        y = first.y
        if bare:  # γ and β can follow the right channels although the statistics don't.
            parts = (torch.tensor(part).to(y) for part in (case.weight, case.bias))
            weight, bias = (part.view(*part.shape, *[1] * case.layout.dims) for part in parts)
            y = (y - bias) / weight
        for cause in APPLIED:
            for other in cause.alignments(first.x.movedim(1, channel), y.movedim(1, channel), code):
                yield replace(other, findings=first.findings | other.findings, bare=bare)


def _first(alignments: Iterator[Alignment], case: Case, y: Tensor) -> Alignment:
    layout = case.layout
    if not layout.size:
        raise InstNormError(f"A diagnosis needs values, but {layout} is empty. Pass a sample.")
    if not (first := next(alignments, None)):
        shape = (
            case.x.movedim(int(layout.batched), -1).shape if case.channels_last else layout.shape
        )
        raise InstNormError(
            f"y must have x's shape, {tuple(shape)}, or that shape with its axes in another order, "
            f"but got {tuple(y.shape)}. Check that both come from the same layer and the same "
            "input, and which axis is the batch."
        )
    if np.prod(first.groups) > MAX_GROUPS:
        raise InstNormError(
            f"A diagnosis takes up to {MAX_GROUPS:,} groups, but {layout} has more. Pass a part of "
            "the batch, or check which axis holds the channels."
        )
    return first


def _against_intended(seen: Evidence) -> tuple[Pair, Scatter]:
    """Where the shapes differ, this is the error that is left once the axes are lined up."""
    formula, allowed, (x, y) = Formula.intended(seen), allowed_errors(seen), seen.alignment.rows
    if seen.intended_channels and x.is_contiguous():
        lines = reference_lines(seen.code.case)[:, :5].reshape(*seen.alignment.groups, 5)
    else:
        lines = line(formula.mean, formula.line(seen)[0], formula.bias)
    errors = distances(x, y, lines, TOLERANCES[seen.declared], allowed)
    if errors.outside.any() and not errors.wrong.any():
        errors = distances(x, y, lines, TOLERANCES[seen.declared], 0)
    pair = Pair(seen, formula, errors, allowed)

    kept = evenly_spaced(seen.size, _DRAWN)
    xs, ys = (as_floats(tensor[pair.worst][kept]) for tensor in (x, y))
    unit, mean, rest, scale, bias = lines[pair.worst]
    omission = f"Showing {len(xs)} of that group's {seen.size:,} values." * (seen.size > _DRAWN)
    return pair, Scatter(xs, ys, ((xs * unit - mean) - rest) * scale + bias, omission)


def _nothing_fits(seen: Evidence) -> str:
    if seen.flat.all():
        return (
            "y is constant in every group. A buffer that was never written, γ = 0, and statistics "
            "over an axis of one value would all look like that."
        )
    return "No known cause fits. Check that y is this layer's own output for this very x."


def _conclusion(found: list[Explanation]) -> tuple[Verdict, str, dict[str, Any]]:
    """The verdict, its sentence, and the fields of a diagnosis that describe the causes."""
    values = {determined_eps(e.formula, e.seen) if e.formula else None for e in found}
    by_causes = {frozenset(e.seen.alignment.findings | e.findings): e for e in reversed(found)}
    # Adding a cause to another explanation makes no rival to it.
    least = [e for causes, e in by_causes.items() if not any(other < causes for other in by_causes)]
    rivals = [e for e in found if e in least]
    best, each = rivals[0], [_findings(rival) for rival in rivals]
    findings = {n: next(f[n] for f in each if n in f) for n in NAMES if any(n in f for f in each)}
    details: dict[str, Any] = {"findings": findings, "rivals": tuple(map(tuple, each))}
    details["eps"] = values.pop() if len(values) == 1 else None
    details["after"] = Errors.of(_after(best, each[0]), best.seen.code.case.layout)
    if affine := next((e.formula for e in rivals if "affine" in e.findings), None):
        details |= {"weight": affine.weight[0].copy(), "bias": affine.bias[0].copy()}

    measured = _sentence("; ".join(finding.how for finding in each[0].values()))
    if len(rivals) == 1 and not best.doubtful:
        return "explained", measured, details
    options = " or ".join(" with ".join(causes) for causes in each)
    if best.free:
        measured = "y is a straight line in x in each group, but not the intended one."
        sentence = f"{measured} That fits {options}, and other faults would look the same."
    elif len(rivals) == 1:
        sentence = f"This fits, but other faults would look the same here: {measured}"
    else:
        sentence = f"This input can't tell whether the cause is {options}."
    return "ambiguous", sentence, details


def _findings(explanation: Explanation) -> Findings:
    """All of its causes in order, with the rounding too where `assert_close` would reject it."""
    seen, formula = explanation.seen, explanation.formula
    findings = seen.alignment.findings | explanation.findings
    if formula:
        rtol, atol = TOLERANCES[seen.declared]
        largest = abs(seen.fits.level) + abs(seen.fits.slope) * seen.fits.reach
        ordinary = atol + 2 * rtol * np.fmax(largest, abs(formula.weight))
        if not findings or (at_extremes(residuals(formula, seen)[0], seen) > ordinary).any():
            for cause in APPLIED:
                findings |= next(cause.roundings(formula, seen), {})
    return {name: findings[name] for name in NAMES if name in findings}


def _sentence(text: str) -> str:
    """With a capital, unless it starts with a symbol such as x or ε."""
    first = text.split()[0]
    is_word = first == "a" or (first.isalpha() and len(first) > 1)
    return f"{text[0].upper() if is_word else text[0]}{text[1:]}."


def _after(found: Explanation, findings: Findings) -> Distances:
    """Rounding predicts no exact line, so under it each group keeps the one fitted to it."""
    seen, formula = found.seen, found.formula
    if formula is None:
        assert found.remainder
        return found.remainder
    slope, level = formula.line(seen)
    if findings.keys() & ROUNDING:
        slope, level = seen.fits.slope, seen.fits.level
    lines = line(seen.fits.mean, slope, level)
    return distances(*seen.alignment.rows, lines, TOLERANCES[seen.declared], 0)

"""From two tensors to a verdict."""

from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.causes import APPLIED, NAMES
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.figures import error_maps, position_map, worst_group
from instnorm_core.features.diagnose.findings import Code, Findings, as_sentence
from instnorm_core.features.diagnose.fits import Distances, distances, line
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.lineup import line_up
from instnorm_core.features.diagnose.pair import Pair
from instnorm_core.features.diagnose.ranking import Explanation
from instnorm_core.features.diagnose.rounding import allowed_errors, at_extremes, residuals
from instnorm_core.features.diagnose.search import determined_eps, search
from instnorm_core.features.diagnose.where import Errors, Scatter, Where
from instnorm_core.kernels.formats import Array
from instnorm_core.kernels.strides import contiguous
from instnorm_core.markup import code_block, plain
from instnorm_core.measure.errors import reference_lines
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name, float_tensor
from instnorm_core.norm.layer import Options
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.wording import count, number

Verdict = Literal["matches", "explained", "ambiguous", "unexplained"]
ROUNDING = {"folded_mean", "low_precision"}  # The causes that a correct implementation can have.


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
    code, y = Code(case, arrays), contiguous(float_tensor(output, "y").detach())
    if case.x.is_meta or y.is_meta:
        raise InstNormError(
            "A diagnosis needs values, but got a tensor on the meta device. Run the layer on a "
            "real one."
        )
    first, others = line_up(code, y)
    seen = Evidence.of(first, code)
    shape = tuple(first.x.shape[not case.layout.batched :])
    layout = layout_of(shape, case.layout.batched)
    pair, scatter = _against_intended(seen)
    before = Errors.of(pair.errors, layout)
    dtypes = dtype_name(case.x.dtype), dtype_name(y.dtype)
    lined_up = "y's axes were lined up with x's first." * bool(first.findings)
    facts = Where.of(pair, layout), before, scatter, case.layout, dtypes, lined_up

    if not first.findings and not before.outside_tolerance:
        sentence = "y is what was intended, within torch.testing.assert_close's tolerances."
        return Diagnosis("matches", sentence, *facts, {}, eps=determined_eps(pair.formula, seen))
    if not (found := search(pair, others)):
        return Diagnosis("unexplained", _nothing_fits(seen), *facts, {})
    verdict, sentence, details = _conclusion(found)
    return Diagnosis(verdict, sentence, *facts, **details)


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
    pair = Pair.of(seen, formula, errors, allowed)

    xs, ys = pair.worst_values
    unit, mean, rest, scale, bias = lines[pair.worst]
    omission = f"Showing {len(xs)} of that group's {seen.size:,} values." * (seen.size > len(xs))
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

    measured = as_sentence("; ".join(finding.how for finding in each[0].values()))
    if len(rivals) == 1 and not best.doubtful:
        enough = " That is enough to explain the gap, so a smaller fault wouldn't show."
        only_rounding = each[0].keys() <= ROUNDING and not best.findings
        return "explained", measured + enough * only_rounding, details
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

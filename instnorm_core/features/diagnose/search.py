"""Which explanations fit, and which of those are simplest.

Simplicity is counted in bits: so many for each cause, for each number that had to be fitted, and
for whatever the explanation leaves to rounding. Those close to the shortest are all reported.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.arithmetic import ROUNDINGS, Slack
from instnorm_core.features.diagnose.evidence import Evidence, gather
from instnorm_core.features.diagnose.formulas import (
    Formula,
    Prediction,
    determined_eps,
    formulas,
    groupings,
    intended,
    predict,
)
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.norm.case import Case

_CAUSE_BITS = 8  # What naming one more cause costs.
_MARGIN_BITS = 7  # Just under one cause: explanations this close to the best are its rivals.
_DIGIT_BITS = 3.3  # log2(10).
_LUCK_BITS = 1.5  # A fit must be this much tighter before that counts in its favour.
_SCREENED = (8, 24)  # The samples and channels on which every explanation is tried first.
_CONFIRMED = 16  # The search gives up once this many have failed on the whole tensor.
_MOST_ROUNDINGS = 32  # No arithmetic errs by more roundings of the offset squared.
_EPS_CAUSES = {"eps", "eps_outside_sqrt"}


@dataclass(frozen=True, eq=False)
class Explanation:
    alignment: Alignment
    seen: Evidence
    expected: Prediction
    rounding: tuple[str, ...]
    slack: Slack
    causes: frozenset[str]
    fitted_bits: float
    looseness: Array  # The mean log2 of the room that the tilts, and the shifts, need.

    @property
    def bits(self) -> float:
        return _CAUSE_BITS * len(self.causes) + self.fitted_bits

    @property
    def eps(self) -> float | None:
        return determined_eps(self.seen, self.expected.formula, self.slack.errors[0])

    def looser_than(self, other: "Explanation") -> float:
        """The bits that it leaves to rounding, beyond those that `other` does."""
        gap = self.looseness - other.looseness
        return float((gap - gap.clip(-_LUCK_BITS, _LUCK_BITS)).sum() * self.seen.finite.sum())


def search(case: Case, alignments: list[Alignment], computed: torch.dtype) -> list[Explanation]:
    """Every explanation in play, the simplest first."""
    found: list[list[Explanation]] = []
    for alignment in alignments:
        if not alignment.has_channels and any(p[0].bits <= _CAUSE_BITS for p in found):
            break  # The rest only subdivide groups that one cause already explains.
        seen = gather(case, alignment, computed)
        if playing := _explanations(alignment, seen) if seen else []:
            found.append(playing)
            if not any(e.rounding or e.expected.formula.free_lines for e in playing):
                break  # An exact fit with so few free numbers can't be a coincidence.
    found.sort(key=lambda playing: playing[0].bits)
    return [
        e for playing in found if playing[0].bits < found[0][0].bits + _MARGIN_BITS for e in playing
    ]


def _explanations(alignment: Alignment, seen: Evidence) -> list[Explanation]:
    """Those in play for one alignment, simplest first. Each has been checked on every group."""
    plain = predict(seen, intended(seen))
    misfit = np.nan_to_num(_errors(seen, plain) / seen.ordinary, nan=np.inf)
    misfit[:, ~np.isfinite(seen.fits.mean)] = 0
    moved = misfit[:2].max(axis=(1, 2)) > 1
    groups = _telling_groups(misfit.max(axis=0))
    few = seen.at(groups)
    # Whole groupings are made again when needed: together they could outweigh the tensor.
    parts = [grouping.at(groups) for grouping in groupings(seen, alignment.has_channels)]
    found = [
        explanation
        for grouping in parts
        for formula in formulas(few, grouping, alignment.has_channels)
        for explanation in _fitting(alignment, few, formula, moved)
    ]
    confirmed: dict[Explanation, Explanation | None] = {}
    while playing := _in_play(found):
        for screened in playing:
            if screened not in confirmed and few.finite.size < seen.finite.size:
                formula = screened.expected.formula
                wholes = groupings(seen, alignment.has_channels)
                whole = next(islice(wholes, parts.index(formula.grouping), None))
                formula = formula._replace(grouping=whole)
                again = _fitting(alignment, seen, formula, moved, screened.rounding)
                confirmed[screened] = next(again, None)
        kept = [confirmed.get(screened, screened) for screened in playing]
        if all(kept):
            return [explanation for explanation in kept if explanation]
        if sum(not explanation for explanation in confirmed.values()) > _CONFIRMED:
            break
        found = [screened for screened in found if confirmed.get(screened, screened)]
    return []


def _telling_groups(misfit: Array) -> Any:
    """A block of groups: those furthest from what was intended, and some from all over."""

    def chosen(worst: Array, most: int) -> Array:
        if len(worst) <= most:
            return np.arange(len(worst))
        spaced = evenly_spaced(len(worst), most // 2)
        return np.union1d(np.argpartition(-worst, most // 2)[: most // 2], spaced)

    return np.ix_(
        chosen(misfit.max(axis=1), _SCREENED[0]), chosen(misfit.max(axis=0), _SCREENED[1])
    )


def _errors(seen: Evidence, expected: Prediction) -> Array:
    fits = seen.fits
    tilt = abs(fits.slope - expected.slope) * seen.std
    return np.array([tilt, abs(fits.level - expected.level), fits.scatter])


def _fitting(
    alignment: Alignment, seen: Evidence, formula: Formula, moved: Array, only: object = None
) -> Iterator[Explanation]:
    """The formula with each kind of rounding under which it fits.

    `moved` says whether the slopes, and the levels, are other than intended.
    """
    yield from _with_roundings(alignment, seen, fitted := predict(seen, formula), moved, only)
    # Rounding can move a fitted ε by more than its margin, and so make a round one look odd.
    if formula.other_eps and (eps := float(f"{fitted.eps:.1e}")) != fitted.eps:
        rounder = _with_roundings(alignment, seen, predict(seen, formula, eps), moved, only)
        yield from (explanation for explanation in rounder if explanation.rounding)


def _with_roundings(
    alignment: Alignment, seen: Evidence, expected: Prediction, moved: Array, only: object
) -> Iterator[Explanation]:
    formula = expected.formula
    if not _testable(seen, expected):
        return
    errors = _errors(seen, expected)
    # Where x has a NaN, y must have one too, and then there is no line to check.
    errors[:, ~seen.finite & ~np.isfinite(expected.level)] = 0
    if _hopeless(seen, expected, errors):
        return
    for names, rounding in ROUNDINGS.items():
        if only not in (None, names) or not (slack := rounding(seen, expected)):
            continue
        allowed = seen.ordinary + slack.errors
        misfit = np.where(slack.ruined, 0, errors / allowed).max(axis=(1, 2))
        if not misfit.max() <= 1 or (names and _far_fetched(alignment, seen, expected, slack)):
            continue
        # An explanation that allows large errors gets no credit for small ones.
        usual = slack.errors[:2] / (16 + 8 * seen.drift / torch.finfo(seen.computed).eps)
        least = np.maximum(seen.resolution, np.where(slack.ruined, 0, usual))
        room = np.maximum(least, np.where(slack.ruined, 0, misfit[:2, None, None] * allowed[:2]))
        # Beside a tiny ε nearly any slope is allowed, which must not outweigh the other groups.
        room = np.minimum(room, seen.resolution + seen.magnitude[:2] + errors[:2])
        bits = _eps_bits(expected.eps) if formula.other_eps else 0.0
        if formula.free_lines:
            digits = np.log2(2 + seen.magnitude[0] / least).mean(axis=1).sum(axis=1)
            bits += max(digits[moved].sum(), digits.min())
        causes = formula.causes | {alignment.cause, *names}
        narrowed = torch.finfo(seen.computed).eps > torch.finfo(seen.declared).eps
        if names and narrowed and not np.all(slack.ruined | ~seen.finite):
            causes |= {"low_precision"}
        looseness = np.log2(room).mean(axis=(1, 2))
        yield Explanation(alignment, seen, expected, names, slack, causes - {""}, bits, looseness)
        if names and seen.computed.itemsize == 2:
            return  # The later kinds include 16-bit rounding, which was enough.


def _testable(seen: Evidence, expected: Prediction) -> bool:
    """Whether the formula says something that these values could have contradicted."""
    formula, distinct = expected.formula, seen.fits.distinct[seen.finite].sum()
    if formula.other_eps:
        if distinct < 3 and _eps_bits(expected.eps):
            return False  # Some ε fits nearly any pair, so only a round one is evidence.
        noisy = formula.free_lines or seen.fits.distinct.max() < 3
        if expected.eps == seen.eps or (noisy and _barely_differs(seen, expected)):
            return False
    if not formula.free_lines:
        return True
    # Running statistics can give any slope but one of the wrong sign, which needs another γ.
    turned = (np.sign(expected.weight) != np.sign(seen.weight)).any()
    if formula.grouping.fitted and turned != (formula.affine == "fitted"):
        return False
    # A line fits any two values, and γ = 0 fits any blank output.
    blank = not (expected.weight.all() or seen.spread.any())
    return bool(distinct > 2 * seen.finite.any(axis=0).sum() and not blank)


def _hopeless(seen: Evidence, expected: Prediction, errors: Array) -> bool:
    """A quick test for errors that are too large for any cause in the arithmetic."""
    unit, weight = torch.finfo(seen.computed).eps + seen.drift, expected.weight
    offset = 2 + abs(expected.formula.grouping.mean * expected.slope / weight)
    limit = seen.ordinary + _MOST_ROUNDINGS * unit * offset**2 * (seen.magnitude + abs(weight))
    return bool(((errors > limit) & ~seen.flat).any())


def _far_fetched(alignment: Alignment, seen: Evidence, expected: Prediction, slack: Slack) -> bool:
    """Whether the formula fits only because the allowed rounding is so large."""
    formula, fits = expected.formula, seen.fits
    if fits.distinct.max() < 3 and (formula.free_lines or not alignment.has_channels):
        return True
    if formula.other_eps and _barely_differs(seen, expected):
        return True
    live = seen.finite & (seen.spread > 0) & ~np.asarray(slack.ruined)
    if not live.any():
        return False
    crossing = fits.level - expected.bias - fits.slope * (fits.mean - formula.grouping.mean)
    scatter, shift = (np.median((abs(a) / seen.spread)[live]) for a in (fits.rms, crossing))
    return bool(scatter > 0.5 or (shift > 0.25 and formula.causes))


def _barely_differs(seen: Evidence, expected: Prediction) -> bool:
    return abs(expected.eps - seen.eps) < seen.eps / 4


def _eps_bits(eps: float) -> float:
    """People choose round values, and powers of ten above all."""
    digits = f"{eps:.9e}".partition("e")[0].replace(".", "").rstrip("0")
    return 0 if digits in ("", "1") else _DIGIT_BITS * len(digits)


def _in_play(found: list[Explanation]) -> list[Explanation]:
    found = sorted(found, key=lambda explanation: explanation.bits)
    needed = [e for e in found if e.causes and not any(_needless(e, part) for part in found)]
    if not needed:
        return []
    best = needed[0]
    for other in needed[1:]:
        if other.bits + other.looser_than(best) < best.bits:
            best = other
    rivals = [e for e in needed if e.bits + e.looser_than(best) < best.bits + _MARGIN_BITS]
    rivals.sort(key=lambda rival: rival is not best)
    return [e for e in rivals if not any(_extends(e, other) for other in rivals)]


def _extends(explanation: Explanation, part: Explanation) -> bool:
    """Whether it adds causes to the other without making the fitted numbers any rounder."""
    rounder = explanation.fitted_bits < part.fitted_bits - _DIGIT_BITS / 2
    return part.causes < explanation.causes and not rounder


def _needless(explanation: Explanation, part: Explanation) -> bool:
    """Whether some of its causes do as well without the rest."""
    if not part.causes < explanation.causes:
        return False
    if explanation.expected.formula.causes == part.expected.formula.causes:
        return bool(part.causes)  # y doesn't match, so something has to be named.
    if not part.causes:
        return bool((part.looseness - explanation.looseness).sum() < 0.5)
    if "one_pass_variance" in part.rounding and explanation.causes - part.causes <= _EPS_CAUSES:
        return True  # Its errors often lean one way, just as these would make them.
    return _extends(explanation, part) and explanation.looser_than(part) > -_MARGIN_BITS

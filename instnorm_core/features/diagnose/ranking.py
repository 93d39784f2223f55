"""Which of the explanations that fit are simplest.

Simplicity is counted in bits: so many for each cause, so many for each number that had to be
fitted, and so many for fitting loosely. Explanations close to the simplest are its rivals.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.features.diagnose.fits import Distances
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.rounding import explains, margins, residuals
from instnorm_core.kernels.formats import Array

CAUSE_BITS = 8  # What naming one more cause costs.
MARGIN_BITS = 7  # Just under one cause: explanations this close to the best are its rivals.
_FREE_BITS = 4  # What it costs to leave lines free at all, beside the numbers themselves.
_LUCK_BITS = 0.4  # A fit can be this much closer in every group by luck.
_INDEPENDENT = 16  # Groups' rounding errors can be alike, so no more than this many count.
_CLOSEST = 0.05  # The share of the margins below which a closer fit means nothing.
_SCALE_SCATTER = 0.1  # Other measures of spread differ from σ by this over √M between groups.
_MOST_DIGITS = 23  # In bits. Even in float64, slopes are checked to float32's digits only.
_SAME_PARAMETERS = 0.01  # A fitted γ and β within this share of the intended ones prove nothing.
_SAME_ROUNDINGS = 16  # Nor do those within so many roundings, which is more in 16 bits.


@dataclass(frozen=True, eq=False)
class Explanation:
    """Causes that account for y, by a formula or else by an imitation that leaves `remainder`."""

    seen: Evidence
    findings: Findings  # Those of the formula or the imitation, without the alignment's.
    formula: Formula | None = None
    remainder: Distances | None = None

    @property
    def free(self) -> bool:
        return bool(self.formula and self.formula.free)

    @property
    def exact(self) -> bool:
        """Whether nothing was fitted but a round ε."""
        return self.bits == CAUSE_BITS * len(self.findings)

    @cached_property
    def bits(self) -> float:
        bits, formula = float(CAUSE_BITS * len(self.findings)), self.formula
        if formula and formula.free:
            bits += _lines_bits(self.seen, shared=True)
        return bits + self.noise_bits + (formula.bits if formula else 0)

    @cached_property
    def noise_bits(self) -> float:
        """Where the variance may be off, that of each group is a fitted number."""
        if self.formula is None or self.formula.var_error is None:
            return 0.0
        errors, allowed = residuals(replace(self.formula, var_error=None), self.seen)
        return 1 + float(np.log2(np.fmax(1, errors[0] / allowed[0]))[self.seen.sloped].sum())

    @property
    def doubtful(self) -> bool:
        """Whether it is hardly simpler than "some unlisted fault gave each group a line"."""
        formula, intended = self.formula, Formula.intended(self.seen)
        if not formula or explains(intended, self.seen):
            return False
        if formula.free and formula.size:  # γ and β that barely moved only soak up another error.
            moved = abs(formula.weight - intended.weight) + abs(formula.bias - intended.bias)
            share = max(_SAME_PARAMETERS, _SAME_ROUNDINGS * self.seen.unit)
            if (moved <= share * (abs(intended.weight) + abs(intended.bias))).all():
                return True
        if self._untested(formula):
            return True
        # Free lines take up whatever a further cause gets wrong, so that needs more proof.
        margin = MARGIN_BITS + 2 * CAUSE_BITS * formula.free * (len(self.findings) - 1)
        return CAUSE_BITS + _lines_bits(self.seen, shared=False) < self.bits + margin

    def _untested(self, formula: Formula) -> bool:
        """Whether y leaves a part of the formula unchecked, however closely it fits."""
        seen = self.seen
        if seen.alignment.regrouped and formula.size >= seen.size * seen.alignment.groups[1]:
            return True  # All channels share statistics, so γ and β on that axis give the same y.
        # One variance gives one slope, which must have twice the digits of what was chosen to fit.
        chosen = max(formula.bits, CAUSE_BITS * formula.rare)
        digits = min(-np.log2(seen.unit), _MOST_DIGITS)
        return 2 * chosen > digits and len(np.unique(formula.var[seen.sloped])) == 1

    def looser_than(self, other: "Explanation", luck: float = _LUCK_BITS) -> float:
        """The bits that it leaves to rounding beyond the other's, if that fits no more numbers."""
        mine, theirs, seen = self.formula, other.formula, self.seen
        if not (mine and theirs and other.seen is seen and mine.free == theirs.free):
            return 0.0
        # Equal groups, as in a grey picture's channels, have equal errors and count once.
        distinct = len(np.unique(seen.fits.var[seen.sloped]))
        groups = distinct - mine.free * seen.sloped.shape[1] - (not other.exact)
        if groups < 2:
            return 0.0
        ours, others = (np.sqrt(np.mean(e._tilts**2)) + _CLOSEST for e in (self, other))
        return float(min(groups, _INDEPENDENT) * max(0, np.log2(ours / others) - luck))

    @cached_property
    def _tilts(self) -> Array:
        """How far each measured slope is from the formula's, in roundings that don't drift."""
        assert self.formula
        seen, fits = self.seen, self.seen.fits
        slope, level = replace(self.formula, var_error=None).line(seen)
        # A mean that is off adds its square to the variance, in every group the same way.
        lean = abs(slope) * ((fits.level - level) / self.formula.weight) ** 2 / 2
        errors = np.fmax(0, abs(fits.slope - slope) - lean) * seen.std
        allowed = margins(Formula.intended(seen), replace(seen, drifts=False), fits.slope)[0]
        return np.nan_to_num(errors / allowed)[seen.sloped]  # type: ignore[no-any-return]


def simplest(found: list[Explanation]) -> list[Explanation]:
    """The best explanation, followed by its rivals."""
    bits = {e: e.bits + CAUSE_BITS * len(e.seen.alignment.findings) for e in found}
    # A one-pass variance's errors often lean one way, which must not count for a further cause.
    errors = {e: e.formula.var_error for e in found if e.formula}
    noisy = {e: np.count_nonzero(error) for e, error in errors.items() if error is not None}
    for e, groups in noisy.items():
        bits[e] += min(o.noise_bits for o in noisy if noisy[o] == groups) - e.noise_bits
    close = _within_margin(bits)
    return _within_margin({e: bits[e] + max(map(e.looser_than, close)) for e in close})


def _within_margin(bits: dict[Explanation, float]) -> list[Explanation]:
    ranked = sorted(bits, key=bits.__getitem__)
    return [e for e in ranked if bits[e] < bits[ranked[0]] + MARGIN_BITS]


def _lines_bits(seen: Evidence, *, shared: bool) -> float:
    """What it takes to write down how y's lines depart from the intended ones.

    That is one common factor and shift, and each group's departure from them. If a channel's
    samples have `shared` lines, one sample stands for all.
    """
    formula, fits = Formula.intended(seen), seen.fits
    slope, level = formula.line(seen)
    spread, (tilt, shift, *_) = abs(slope) * seen.std, margins(formula, seen, slope)
    floor = 0 if shared else _SCALE_SCATTER / seen.size**0.5
    dead = seen.flat & (spread > 0) | ~seen.finite & np.isfinite(level)
    bits = float(_FREE_BITS + CAUSE_BITS * (dead.any(axis=0) if shared else dead).sum())
    for change, step in ((fits.slope / slope - 1, tilt / spread), (fits.level - level, shift)):
        known = np.isfinite(change) & ~dead
        if (abs(change) > step)[known].any():
            apart = np.fmax(abs(change - np.median(change[known])), floor)
            each = np.where(known, np.log2(np.fmax(1, apart / step)), 0).sum(axis=1)
            bits += each.max() if shared else each.sum()
            bits += np.log2(max(1, 1 / step[known].min()))
    return bits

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
from instnorm_core.features.diagnose.rounding import explains, margins

CAUSE_BITS = 8  # What naming one more cause costs.
MARGIN_BITS = 7  # Just under one cause: explanations this close to the best are its rivals.
_FREE_BITS = 4  # What it costs to leave lines free at all, beside the numbers themselves.
_LUCK_BITS = 0.4  # A fit can be this much closer in every group by luck.
_INDEPENDENT = 16  # Groups' rounding errors can be alike, so no more than this many count.
_CLOSEST = 0.02  # The share of the margins below which a closer fit means nothing.
_USUAL_SHARE = 0.15  # Of its bound, that a one-pass variance usually errs by.
_SCALE_SCATTER = 0.1  # Other measures of spread differ from σ by this over √M between groups.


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
        if formula and formula.var_error is not None:  # Each group's variance is a fitted number.
            seen = self.seen
            change = np.fmin(
                1, _USUAL_SHARE * formula.var_error / (seen.fits.var + seen.code.case.eps)
            )
            tilts = change / 2 * abs(seen.fits.slope) * seen.std / self._margins
            bits += 1 + np.log2(np.fmax(1, tilts))[seen.sloped].sum()
        return bits + (formula.bits if formula else 0)

    @property
    def doubtful(self) -> bool:
        """Whether it is hardly simpler than "some unlisted fault gave each group a line"."""
        if not self.formula or explains(Formula.intended(self.seen), self.seen):
            return False
        return CAUSE_BITS + _lines_bits(self.seen, shared=False) < self.bits + MARGIN_BITS

    def looser_than(self, other: "Explanation", luck: float = _LUCK_BITS) -> float:
        """The bits that it leaves to rounding beyond the other's, if that fits no more numbers."""
        mine, theirs, seen = self.formula, other.formula, self.seen
        if not (mine and theirs and other.seen is seen and mine.free == theirs.free):
            return 0.0
        groups = seen.sloped.sum() - 1 - mine.free * seen.sloped.shape[1]
        if groups <= 0:
            return 0.0
        ours, others = (np.sqrt(np.mean(e._tilts**2)) + _CLOSEST for e in (self, other))
        return float(min(groups, _INDEPENDENT) * max(0, np.log2(ours / others) - luck))

    @cached_property
    def _tilts(self) -> np.ndarray:
        """How far each measured slope is from the formula's, in margins."""
        assert self.formula
        seen, slope = self.seen, self.seen.fits.slope
        errors = abs(slope - replace(self.formula, var_error=None).line(seen)[0]) * seen.std
        return np.nan_to_num(errors / self._margins)[seen.sloped]  # type: ignore[no-any-return]

    @cached_property
    def _margins(self) -> np.ndarray:
        """The tilts that rounding explains: the same for all formulas, so that they compare."""
        return margins(Formula.intended(self.seen), self.seen, self.seen.fits.slope)[0]  # type: ignore[no-any-return]


def simplest(found: list[Explanation]) -> list[Explanation]:
    """The best explanation, followed by its rivals."""
    bits = {e: e.bits + CAUSE_BITS * len(e.seen.alignment.findings) for e in found}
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
    spread, (tilt, shift, _) = abs(slope) * seen.std, margins(formula, seen, slope)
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

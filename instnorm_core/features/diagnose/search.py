"""Trying what the causes propose, on the fewest values that can refute it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from instnorm_core.features.diagnose.alignments import MAX_GROUPS, Alignment
from instnorm_core.features.diagnose.causes import APPLIED
from instnorm_core.features.diagnose.causes.affine import Affine
from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.causes.divisor import Eps
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.fits import Distances, distances, fit, line
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.free_lines import with_free_lines
from instnorm_core.features.diagnose.pair import Imitation, Pair
from instnorm_core.features.diagnose.ranking import CAUSE_BITS, MARGIN_BITS, Explanation, simplest
from instnorm_core.features.diagnose.rounding import explains, margins, residuals
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.wording import number

_MOST_CHANGES = 3  # keras-contrib's defaults have three.
_SCREENED = (8, 24)  # The samples and channels on which every formula is tried first.
_LUCKY_VALUES = 8  # Groups with fewer values could lie on lines by chance.
_BENT = 3  # No formula's rounding lets y stray this many times as far as its own line's does.
_OVERTURNING_BITS = 1.5  # By how much, in every group, a fault must fit closer than rounding does.
_EPS_STEPS = 4  # How often the closest imitation may propose a better ε.
_LEFT_OVER = 0.02  # An imitation that removes all but this share of the error names a cause.

Branch = tuple[Formula, Sequence[Cause]]  # A formula, and the causes that may still change it.


def search(pair: Pair, others: Iterable[Alignment]) -> list[Explanation]:
    """The simplest explanation and its rivals. `others` are the alignments after the pair's own."""
    seen, found = pair.seen, _by_formula(pair.seen)
    if found and not found[0].findings:
        if np.isfinite(pair.errors.largest).all():
            return found
        found = []  # Rounding makes no NaN, and removes none.
    found += _by_imitation(pair, (*Eps.DEFAULTS, 1e-4) if all(e.free for e in found) else ())
    # Where y is linear in most of the intended groups, the axes are right.
    if not found and (seen.size < _LUCKY_VALUES or _crooked(seen, 1).mean() > 1 / 3):
        found = [e for e in _by_alignment(others, seen) if seen.size > 2 or not e.free]
    return simplest(found)


def _by_alignment(alignments: Iterable[Alignment], first: Evidence) -> list[Explanation]:
    """The formulas that fit under any alignment in which a sample of y is linear in x."""
    found, tried = list[Explanation](), [first.alignment]
    for alignment in alignments:
        named = {name for e in found if not e.free for name in e.seen.alignment.findings}
        again = alignment.bare and Affine.name not in alignment.findings
        repeats = again or not alignment.has_channels or alignment.findings.keys() <= named
        if named and repeats:
            continue  # It could only find the same fault again, or a finer cut of its groups.
        if np.prod(alignment.groups) > MAX_GROUPS or any(map(alignment.pairs_like, tried)):
            continue
        tried.append(alignment)
        sample = Evidence.of_sample(alignment, first.code)
        telling = (sample.finite & (sample.fits.distinct > 2)).sum()
        if sample.sloped.any() and _crooked(sample, _BENT).sum() <= telling / 2:
            found += _by_formula(seen := Evidence.of(alignment, first.code))
            # In 16 bits, or across the channels, two orders can give all but the same output.
            unique = alignment.has_channels and seen.computed.itemsize > 2
            if unique and any(e.exact for e in found):
                break
    return found


def determined_eps(formula: Formula, seen: Evidence) -> float | None:
    """The formula's ε, or None where a value a quarter off would fit too."""
    if not formula.eps:
        return 0.0 if (~seen.finite & (seen.fits.var == 0)).any() else None
    others = (replace(formula, eps=formula.eps * factor) for factor in (0.8, 1.25))
    fits = (explains(with_free_lines(f, seen) if f.free else f, seen) for f in others)
    return None if any(fits) else formula.eps


def _crooked(seen: Evidence, times: float) -> Array:
    """The groups in which y strays from its own line by so many times what rounding allows."""
    fits = seen.fits
    own = Formula(fits.mean, fits.var, 0, fits.slope, fits.level, 0.0)
    allowed = times * margins(own, seen, fits.slope)
    return (fits.scatter > allowed[2]) | (fits.rms > allowed[3])  # type: ignore[no-any-return]


def _by_formula(seen: Evidence) -> list[Explanation]:
    """The formulas that fit every group of one alignment."""
    intended = Formula.intended(seen)
    errors, allowed = residuals(intended, seen)
    misfit = np.nan_to_num(errors / allowed, nan=np.inf).max(axis=0)
    if misfit.max() > 1:
        return _confirmed(seen, misfit)
    # Rounding explains y. Where the slopes are off by more than one rounding, yet still well known,
    # a fault may overturn that: one that has no fitted number, and fits far more closely.
    spread, closer = abs(seen.fits.slope) * seen.std, []
    if (errors[0] > seen.unit * spread).any() and (allowed[0] < spread / 10).mean() > 0.5:
        steady = replace(seen, drifts=False)
        looser = partial(Explanation(steady, {}, intended).looser_than, luck=_OVERTURNING_BITS)
        exact = (e for e in _confirmed(steady, misfit) if e.exact)
        closer = [e for e in exact if looser(e) > e.bits + MARGIN_BITS]
    return closer or [Explanation(seen, {}, intended)]


def _confirmed(seen: Evidence, misfit: Array) -> list[Explanation]:
    """Search on a block of groups, and then on all of them with the causes that it found."""
    if misfit.shape[0] <= _SCREENED[0] and misfit.shape[1] <= _SCREENED[1]:
        return _fitting(seen, APPLIED)
    screened = simplest(_fitting(seen.at(_telling_groups(misfit)), APPLIED))
    names = {name for explanation in screened for name in explanation.findings}
    return _fitting(seen, [cause for cause in APPLIED if cause.name in names]) if names else []


def _telling_groups(misfit: Array) -> Any:
    """A block of groups: those furthest from what was intended, and some from all over."""

    def chosen(worst: Array, most: int) -> Array:
        if len(worst) <= most:
            return np.arange(len(worst))
        spaced = evenly_spaced(len(worst), most // 2)
        return np.union1d(np.argpartition(-worst, most // 2)[: most // 2], spaced)

    return np.ix_(*map(chosen, (misfit.max(axis=1), misfit.max(axis=0)), _SCREENED))


def _fitting(seen: Evidence, causes: Sequence[Cause]) -> list[Explanation]:
    """Change the intended formula by one cause, then by two and three, while that could pay."""
    found: list[Explanation] = []
    if _crooked(seen, _BENT).any():
        return found
    branches: list[Branch] = [(Formula.intended(seen), causes)]
    for changes in range(1, _MOST_CHANGES + 1):
        if any(e.bits + MARGIN_BITS <= changes * CAUSE_BITS for e in found):
            break
        parents, branches = branches, []
        for formula, later in _changed(parents, seen):
            if explains(formula, seen):
                found.append(Explanation(seen, formula.findings, formula))
            elif not formula.free:
                branches.append((formula, later))
    return found


def _changed(parents: list[Branch], seen: Evidence) -> Iterator[Branch]:
    for parent, causes in parents:
        for i, cause in enumerate(causes):
            for formula in cause.formulas(parent, seen):
                yield formula, causes[i + 1 :]


def _by_imitation(pair: Pair, other_eps: Iterable[float]) -> list[Explanation]:
    """The imitations that match to within rounding or, failing that, those that nearly do."""
    intended, near = pair.formula.eps, list[Explanation]()
    tries, least, implied = list(dict.fromkeys((intended, *other_eps))), np.inf, intended
    most = len(tries) + _EPS_STEPS * (len(tries) > 1)
    for eps in tries:
        other, exact = pair.with_eps(eps), []
        also = {} if eps == intended else Eps().finding(eps, f"about {number(eps)}", intended)
        for cause in APPLIED:
            for imitation in cause.imitations(other):
                remainder, left_over = _left_over(imitation, pair)
                explanation = Explanation(pair.seen, also | imitation.findings, None, remainder)
                if left_over <= 0:
                    exact.append(explanation)
                    break
                if left_over <= _LEFT_OVER and not also:
                    near.append(explanation)
                if (error := remainder.largest.max()) < least:
                    least, implied = error, _implied_eps(imitation, other)
        if exact:
            return exact
        if eps == tries[-1] and len(tries) < most and implied > 0 and implied not in tries:
            tries.append(implied)
    return near


def _implied_eps(imitation: Imitation, pair: Pair) -> float:
    """The ε, to two digits, that would scale an imitation to y, or 0 if none can be tested."""
    alignment, var = pair.seen.alignment, pair.formula.var
    gain = fit(*replace(alignment, x=imitation.output).sample).slope
    gain, var = gain[gain > 0], var[alignment.sampled[:2]][..., 0][gain > 0]
    # Where the variances are alike or the digits few, an ε would stand in for any other gain.
    if pair.seen.computed.itemsize == 2 or not var.max(initial=0) > 2 * var.min(initial=np.inf):
        return 0.0
    return float(f"{np.median((var + pair.formula.eps) / gain**2 - var):.1e}")


def _left_over(imitation: Imitation, pair: Pair) -> tuple[Distances, float]:
    """How far y is from an imitation, and the largest share of a group's error that this is."""
    seen, before = pair.seen, pair.errors.largest
    rows = imitation.output.reshape(*before.shape, -1), seen.alignment.rows[1]
    remainder = distances(*rows, line(0, 1, 0), TOLERANCES[seen.declared], 0)
    after = np.where(np.isfinite(seen.fits.var), remainder.largest - imitation.slack, 0)
    if not after.max() < before.max() / 2:  # Where rounding is coarse, anything is within it.
        return remainder, 1.0
    share = (after - pair.allowed) / np.nan_to_num(before, posinf=0)
    return remainder, float(share.max(where=after > pair.allowed, initial=0))

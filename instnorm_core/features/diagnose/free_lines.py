"""Fitting each channel's γ and β, for the causes that leave them free."""

from dataclasses import replace

import numpy as np

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.rounding import margins
from instnorm_core.kernels.formats import Array


def can_be_tested(seen: Evidence) -> bool:
    """Whether free lines could fail: they fit any two values of a channel."""
    values = seen.fits.distinct[seen.finite].sum()
    enough = values > 2 * seen.finite.any(axis=0).sum() and seen.fits.distinct.max() > 2
    return bool(enough and seen.alignment.has_channels)


def trust(formula: Formula, seen: Evidence) -> Array:
    """The least-squares weights of each group's tilt and shift, as y's own lines give them."""
    errors = margins(formula, seen, seen.fits.slope)[:2]
    if formula.var_error is not None:
        share = formula.var_error / (formula.var + formula.eps)
        errors[0] += np.nan_to_num(share * abs(seen.fits.slope) * seen.std)
    return np.where(seen.finite & ~np.isnan(formula.var), errors**-2, 0)


def with_free_lines(formula: Formula, seen: Evidence) -> Formula:
    """The formula with the γ and β that fit each channel's slopes and levels best."""
    fits, (on_tilt, on_shift) = seen.fits, trust(formula, seen)
    rstd = replace(formula, var_error=None).rstd(seen)
    parts = rstd * seen.std, fits.slope * seen.std, rstd * (fits.mean - formula.mean), fits.level
    unit, tilt, standard, level = (np.where(on_tilt > 0, np.nan_to_num(a), 0) for a in parts)
    apart, rise = (part - channel_mean(part, on_shift) for part in (standard, level))
    information = (on_tilt * unit**2 + on_shift * apart**2).sum(axis=0)
    weight = (on_tilt * unit * tilt + on_shift * apart * rise).sum(axis=0) / information
    weight = np.where(information > 0, weight, formula.weight)
    bias = np.broadcast_to(channel_mean(level - weight * standard, on_shift), weight.shape)
    return replace(formula, weight=weight, bias=bias, free=True)


def channel_mean(values: Array, weights: Array) -> Array:
    return np.nan_to_num((weights * values).sum(axis=0) / weights.sum(axis=0))  # type: ignore[no-any-return]

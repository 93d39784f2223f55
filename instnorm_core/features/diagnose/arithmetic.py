"""Causes that lie in the arithmetic. Each gives a bound on the error, not an exact output."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.formulas import Prediction
from instnorm_core.kernels.formats import Array

_FAR = 8  # Cancellation shows once a mean is this many spreads, or its square this many variances.
_FINEST = 256  # A difference of two rounded numbers is 0, or at least a rounding divided by this.


class Slack(NamedTuple):
    """The tilt, shift and scatter that a cause can add, and the groups that it ruins outright."""

    errors: Array
    dtype: torch.dtype
    ruined: Array | bool = False


Rounding = Callable[[Evidence, Prediction], Slack | None]  # None where it can't be the cause.


def _exact(seen: Evidence, _: Prediction) -> Slack | None:
    return None if seen.cast else Slack(np.zeros_like(seen.ordinary), seen.computed)


def _low_precision(seen: Evidence, expected: Prediction) -> Slack | None:
    """Every step is rounded, the mean included, and long sums drift."""
    subtracted = seen.computed.itemsize == 2 or _mean_is_a_float(seen, expected) is not False
    return Slack(_rounding(seen, expected, offsets=subtracted), seen.computed)


def _folded_mean(seen: Evidence, expected: Prediction) -> Slack | None:
    """x·α and β are each as large as the offset, and are rounded before they cancel."""
    slope = np.where(seen.fits.var > 0, seen.fits.slope, expected.slope)
    offset = np.nan_to_num(abs(expected.formula.grouping.mean * slope))
    if seen.computed.itemsize == 2 or not (offset > _FAR * abs(expected.weight)).any():
        return None
    if expected.formula.free_lines and len(expected.formula.causes) > 1:
        return None  # Beside a free γ, this noise could pass for a further cause.
    if _mean_is_a_float(seen, expected) and (seen.fits.scatter <= seen.ordinary[2]).all():
        return None
    errors = _rounding(seen, expected)
    errors[0] += seen.working_unit * offset / min(seen.size, 4) ** 0.5
    errors[2] += 2 * seen.working_unit * offset
    return Slack(errors, seen.computed)


def _one_pass_variance(
    seen: Evidence, expected: Prediction, then: Rounding = _low_precision
) -> Slack | None:
    """E[x²] - E[x]² is off by some roundings of E[x²], and can come out negative."""
    formula, fits = expected.formula, seen.fits
    mean, var = formula.grouping.mean, formula.var
    if not formula.grouping.size or not ((mean**2 > _FAR * var) & (fits.distinct > 2)).any():
        return None
    # These slopes are so noisy that nearly any two further causes would fit them.
    if len(formula.causes) > 1 or not (rest := then(seen, expected)):
        return None
    error = (3 * torch.finfo(seen.computed).eps + 2 * seen.drift) * mean**2
    divisor = np.nan_to_num(abs(expected.weight / fits.slope), nan=np.inf)
    steepest = np.unravel_index(divisor.argmin(), divisor.shape)
    least = torch.finfo(seen.computed).eps * mean[steepest] ** 2 / _FINEST
    gap = formula.divisor(np.array([0, least]), expected.eps)
    if 1.05 * gap[0] < divisor[steepest] < gap[1]:
        return None
    limit = np.where(abs(fits.slope) > abs(expected.slope), np.maximum(var - error, 0), var + error)
    ratio = formula.divisor(var, expected.eps) / formula.divisor(limit, expected.eps)
    change = abs(expected.slope) * np.minimum(abs(ratio - 1), 1e30)
    rest.errors[0] += np.nan_to_num(change * seen.std)
    # The line turns about the mean in use, which shifts a group that lies away from it.
    turn = np.where(fits.var > 0, fits.slope - expected.slope, change)
    shift = turn * (fits.mean - mean)
    agrees = (shift * (fits.level - expected.level) > 0) | (fits.var == 0)
    rest.errors[1] += np.nan_to_num(abs(shift) * agrees)
    return rest._replace(ruined=~seen.finite & (error > var + expected.eps))


def _overflow(seen: Evidence, expected: Prediction) -> Slack | None:
    """An infinite variance leaves a group at β, and an infinite mean leaves NaN."""
    grouping, fits = expected.formula.grouping, seen.fits
    at_bias = seen.flat & (abs(fits.level - expected.bias) <= 2 * _rounding(seen, expected)[2])
    dead = at_bias & (expected.weight != 0) | ~seen.finite & np.isfinite(expected.level)
    if not grouping.size or not dead.any():
        return None
    for dtype in (torch.float32, torch.float16):
        largest = torch.finfo(dtype).max
        square = (abs(fits.mean) + fits.reach) ** 2
        # Most sums stay in float32, so theirs counts only where y is known to be in this format.
        total = (grouping.var + grouping.mean**2) * grouping.size
        summed = dtype != torch.float16 or dtype == seen.computed
        can = np.maximum(np.maximum(square, grouping.var), total * summed) > 0.99 * largest
        must = (grouping.var > 1.01 * largest) & (expected.weight != 0)
        if can[dead].all() and dead[must].all():
            return Slack(_rounding(seen, expected), dtype, dead)
    return None


ROUNDINGS: dict[tuple[str, ...], Rounding] = {
    (): _exact,
    ("low_precision",): _low_precision,
    ("folded_mean",): _folded_mean,
    ("one_pass_variance",): _one_pass_variance,
    ("one_pass_variance", "folded_mean"): partial(_one_pass_variance, then=_folded_mean),
    ("overflow",): _overflow,
}


def _rounding(seen: Evidence, expected: Prediction, *, offsets: bool = True) -> Array:
    unit, drift = torch.finfo(seen.computed).eps, seen.drift  # 1.5 units are three roundings.
    slope = np.fmax(abs(expected.slope), abs(seen.fits.slope))
    offset = abs(expected.formula.grouping.mean) * slope * offsets
    size = seen.magnitude + abs(expected.bias)
    shift = (1.5 * unit + drift) * offset
    # A mean that is off adds its square to the variance.
    tilt = np.minimum((shift / expected.weight) ** 2, 1) * abs(expected.slope) * seen.std
    # A float16 variance near ε is subnormal, and has few digits left.
    step = unit * torch.finfo(seen.computed).tiny
    tilt += step / (expected.formula.var + expected.eps) * seen.spread
    stray = unit * offset * (seen.computed.itemsize == 2)  # From rounding x, or x·α.
    errors = [
        (1.5 * unit + drift) * size[0] + np.nan_to_num(tilt) + stray / seen.size**0.5,
        1.5 * unit * size[1] + drift * abs(seen.fits.level - expected.bias) + shift,
        2 * unit * size[2] + stray,
    ]
    return np.nan_to_num(np.array(errors), posinf=0)  # type: ignore[no-any-return]


def _mean_is_a_float(seen: Evidence, expected: Prediction) -> bool | None:
    """Whether y is β where x is a number of its format, as after x - mean. None if β is unknown."""
    if expected.formula.free_lines:
        return None
    fits = seen.fits
    slope = np.where(fits.var > 0, fits.slope, expected.slope)
    mean = fits.mean - (fits.level - expected.bias) / slope
    nearest = mean.astype(np.float64 if seen.computed == torch.float64 else np.float32)
    telling = fits.var > 0 if (fits.var > 0).any() else True
    return not (telling & (abs((mean - nearest) * slope) > 2 * seen.resolution)).any()

"""How far correct arithmetic can be from exact: the tolerance of `diagnose` and `verify`.

Errors come in stacks of four, all in y's units: the tilt of a group's line at one standard
deviation of x, the line's shift, and the largest and the root-mean-square distance from the line.
"""

from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Code
from instnorm_core.features.diagnose.fits import distances, fit
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.errors import reference_lines
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import channels_first, coarsest, float_tensor
from instnorm_core.norm.layer import Options

# Roundings, in units of finfo(dtype).eps. One operation errs by half a unit at most.
_MEAN_UNITS = 1.5  # The mean is rounded, and so are its products where it is folded into β.
_SCALE_UNITS = 2  # The variance, ε, the root, its reciprocal and γ.
_VALUE_UNITS = 2.5  # Four operations on each value, and the fitted line's own error.
_RMS_UNITS = 0.75  # The same on average, which a short group's may exceed by chance.
_FLOAT32_EPS = 5e-8  # Even float64 code often holds ε as a float32.
_FLOORS = np.array([1 / 64, 1 / 16, 1, 1 / 2])[:, None, None]  # Shares of assert_close's atol.
# Sums that add one value after another drift, by these shares of a unit for each value.
_DRIFT = 1 / 5  # When every addition rounds the same way, as with equal values.
_SMALL_SQUARES = 1 / 50  # Squares under half a unit of the sum so far are lost altogether.


def margins(formula: Formula, seen: Evidence, slope: Array) -> Array:
    """The errors that correct arithmetic explains, where the formula's slope is `slope`."""
    fits, unit, slope = seen.fits, seen.unit, abs(slope)
    centre = np.maximum(abs(formula.mean), abs(fits.mean)) + torch.finfo(seen.computed).tiny
    mean_drift, var_drift = _drifts(formula, seen)
    mean_error = _MEAN_UNITS * unit * centre + mean_drift
    # A mean that is off adds its square to the variance, and a tiny float16 variance is subnormal.
    var_error = mean_error**2 + unit * torch.finfo(seen.computed).tiny
    floor = min(formula.eps, formula.divisor.of(np.zeros(()), formula.eps) ** 2)
    var_error = var_drift + var_error / (np.fmax(formula.var, fits.var) + floor)
    gain = _SCALE_UNITS * unit + _FLOAT32_EPS + np.fmin(var_error / 2, 1)
    distance, spread = slope * abs(fits.mean - formula.mean), slope * seen.std
    level = distance + abs(formula.bias)
    # x·α is rounded while it is still as large as the offset, and so is x itself if it was cast.
    stray = unit * slope * centre * (1 if seen.computed == seen.alignment.x.dtype else 2)
    errors = [
        gain * spread + (unit * level + stray) / 2,
        gain * distance + slope * mean_error + unit * (level + spread),
        _VALUE_UNITS * unit * (level + slope * fits.reach) + 1.5 * stray,
        (_RMS_UNITS + 2 / seen.size**0.5) * (unit * (level + spread) + stray),
    ]
    return np.nan_to_num(np.array(errors), posinf=0) + _FLOORS * TOLERANCES[seen.declared][1]  # type: ignore[no-any-return]


def _drifts(formula: Formula, seen: Evidence) -> tuple[Array | float, Array | float]:
    """The error of the mean, and the relative error of the variance, from summing in float32."""
    if not seen.drifts:
        return 0.0, 0.0
    fits, size = seen.fits, min(formula.size, seen.size)
    unit = min(seen.unit, torch.finfo(torch.float32).eps)
    at_random, at_worst = unit * size**0.5 / 2, unit * size
    # Roundings agree where values repeat, and where they differ by less than the sum can hold.
    repeats = np.sqrt(fits.repeats)
    alike = np.fmin(1, repeats + (at_worst * fits.mean) ** 2 / fits.var)
    dwarfed = np.fmin(1, repeats + fits.reach**2 / (seen.size * fits.var))
    mean = (at_random + _DRIFT * at_worst * alike) * (abs(fits.mean) + seen.std * repeats)
    var = at_random + _DRIFT * at_worst * dwarfed + _SMALL_SQUARES * at_worst**1.5
    return mean + at_random * seen.std / 4, var


def residuals(formula: Formula, seen: Evidence) -> tuple[Array, Array]:
    """How far y's lines are from the formula's, and how far they may be."""
    fits, (slope, level) = seen.fits, formula.line(seen)
    tilt, shift = abs(fits.slope - slope) * seen.std, abs(fits.level - level)
    errors = np.array([tilt, shift, fits.scatter, fits.rms])
    # Where the formula gives NaN, y must have one too, and then there is no line to check.
    errors[:, ~np.isfinite(fits.level) & ~np.isfinite(level)] = 0
    return errors, margins(formula, seen, slope)


def explains(formula: Formula, seen: Evidence) -> bool:
    errors, allowed = residuals(formula, seen)
    return bool((errors <= allowed).all())


def at_extremes(errors: Array, seen: Evidence) -> Array:
    """What a stack of errors can add up to in one value."""
    farthest = np.where(seen.std > 0, seen.fits.reach / seen.std, 0)
    return np.nan_to_num(errors[0] * farthest + errors[1] + errors[2])  # type: ignore[no-any-return]


def allowed_errors(seen: Evidence) -> Array:
    """For each group, the largest error of a value that correct arithmetic explains."""
    formula = Formula.intended(seen)
    return at_extremes(margins(formula, seen, formula.line(seen)[0]), seen)


@np.errstate(all="ignore")
def allowance(case: Case, dtype: torch.dtype) -> Array:
    """For each group, the largest |y - exact| that correct arithmetic in `dtype` explains."""
    alignment = _intended_alignment(case, case.x)
    fits, computed = fit(*alignment.rows), coarsest(dtype, case.x.dtype)
    return allowed_errors(Evidence(alignment, Code(case, False), fits, computed)).ravel()


@np.errstate(all="ignore")
def within_rounding(x: Array | Tensor, y: Array | Tensor, **options: Unpack[Options]) -> bool:
    """Whether y differs from the intended output by no more than correct arithmetic explains.

    The arithmetic is that of the coarser of the two dtypes, with sums in float32 at least.

    Args:
        x: The layer's input.
        y: Another implementation's output for `x`.
        options: Those of `instance_norm`. They say what was intended.
    """
    case, y = Case.of(x, **options), float_tensor(y).detach()
    if y.shape != x.shape or not case.layout.size:
        return y.shape == x.shape
    y = channels_first(y, case.layout.batched) if case.channels_last else y
    alignment = _intended_alignment(case, y)
    seen = Evidence(
        alignment, Code(case, False), fit(*alignment.rows), coarsest(case.x.dtype, y.dtype)
    )
    fitting = explains(Formula.intended(seen), seen)
    if fitting and seen.finite.all():
        return True
    # Each NaN has to be in its place, and whatever assert_close accepts is accepted too.
    allowed = allowed_errors(seen) if fitting else 0
    lines = reference_lines(case)[:, :5].reshape(*alignment.groups, 5)
    return not distances(*alignment.rows, lines, TOLERANCES[seen.declared], allowed).wrong.any()


def _intended_alignment(case: Case, y: Tensor) -> Alignment:
    return Alignment(case.x, y, (case.layout.samples, case.layout.channels))

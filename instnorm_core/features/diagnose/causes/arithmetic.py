"""Causes that lie in the arithmetic, while the formula is right."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.rounding import margins, residuals
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.wording import count, number

_FAR = 2  # Cancellation shows once a mean is this many spreads from 0.
_DRIFTED = 8  # A shift of this many times what one rounding of the mean allows comes from its sum.


class Overflow(Cause):
    name = "overflow"
    known_for = "16-bit exports and GPU kernels, older MLX, and torch in float32 beyond about 1e19"

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        """An infinite variance leaves a group at β, and an infinite mean leaves NaN."""
        fits, varies = seen.fits, (seen.fits.var > 0) & (formula.weight != 0)
        spoiled = ~seen.finite & np.isfinite(fits.var + formula.var)
        dead = seen.flat & varies | spoiled
        if formula.rare or not dead.any():
            return
        slope, level = formula.line(seen)
        largest, square = abs(fits.mean) + fits.reach, formula.var + formula.mean**2
        least = np.maximum(abs(fits.mean), fits.reach - abs(fits.mean))
        steps = {
            "the variance": (formula.var, formula.var),
            "the output": (
                abs(slope) * fits.reach - abs(level),
                abs(slope) * fits.reach + abs(level),
            ),
            "x": (least, largest),
        }
        if formula.size:
            steps |= {"the squares": (fits.reach**2,) * 2, "x²": (least**2, largest**2)}
        sums = {
            "the sum of squares": (formula.size * formula.var,) * 2,
            "the sum of x²": (formula.size * square,) * 2,
            "the sum of x": (formula.size * abs(formula.mean),) * 2,
        }
        for dtype in (torch.float32, torch.float16):
            known = dtype in (torch.float32, seen.computed)
            limit = torch.finfo(dtype).max
            for step, (low, high) in (steps | sums if known else steps).items():
                # Just those groups are lost in which this step passes the limit, within 2%.
                exact = (high > 0.98 * limit)[dead].all() and dead[
                    varies & (low > 1.02 * limit)
                ].all()
                if exact and (known or not seen.sloped.any()):
                    how = f"{step} overflowed {dtype_name(dtype)} in {count(dead.sum(), 'group')}"
                    var = np.where(spoiled, np.nan, np.where(dead, np.inf, formula.var))
                    yield self.changed(formula, how, _widened(dtype), var=var)
                    return


class OnePassVariance(Cause):
    name = "one_pass_variance"
    known_for = "Flax, unless use_fast_variance=False; Keras on its torch backend; many GPU kernels"
    _UNITS = 3  # Roundings of mean(x²), beside the drift of its sums.
    _FINEST = 256  # A difference of two rounded numbers is 0, or at least a rounding over this.

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        """mean(x²) - mean(x)² is off by some roundings of mean(x²), and can come out negative."""
        square, var = formula.mean**2, formula.var
        if formula.rare or not formula.size or not (square > _FAR**2 * var).any():
            return
        drift = min(seen.unit, torch.finfo(torch.float32).eps) * formula.size
        drift = drift / formula.size**0.5 + drift / 8 * np.fmin(1, drift**2 * square / var)
        error = (self._UNITS * seen.unit + drift) * square
        how = f"the variance is mean(x²) − mean(x)², which cancels where {_offset(formula, seen)}"
        negative = ~seen.finite & (error > var)
        if negative.any():
            how += f", and is negative in {count(negative.sum(), 'group')}"
        fix = f"var = ((x - mean) ** 2).mean({seen.code.axes}, keepdim=True)"
        var = np.where(negative, np.nan, var)
        yield self.changed(formula, how, fix, var=var, var_error=error)
        # Where the variance came out as 0, the divisor is ε's alone, which gives ε away.
        tiny = (formula.weight / seen.fits.slope) ** 2 < seen.unit * square / self._FINEST
        if (lost := seen.sloped & tiny & (error > var)).any():
            var, error = np.where(lost, 0, var), np.where(lost, 0, error)
            yield self.changed(formula, how, fix, var=var, var_error=error)


class FoldedMean(Cause):
    name = "folded_mean"
    known_for = "torch itself on the CPU, ONNX Runtime, and Keras"

    def roundings(self, formula: Formula, seen: Evidence) -> Iterator[Findings]:
        """x·α and β are each as large as the offset, and are rounded before they cancel."""
        if seen.computed.itemsize == 2:
            return
        fits, (slope, _) = seen.fits, formula.line(seen)
        # The margins that the same lines would have if x were centred on 0.
        centred = replace(seen, all_fits=seen.all_fits._replace(mean=0 * seen.all_fits.mean))
        moved = replace(formula, mean=formula.mean - fits.mean)
        _, shift, scatter = margins(moved, replace(centred, drifts=False), slope)
        # After x - mean, y is β where x is a number of the format. After folding, it needn't be.
        mean = fits.mean - (fits.level - formula.bias) / np.where(seen.sloped, fits.slope, slope)
        nearest = mean if seen.computed == torch.float64 else mean.astype(np.float32)
        between = abs((mean - nearest) * slope) > 2 * shift
        shifted = between.any() and not formula.free and not _drifted(formula, seen)
        far = formula.mean**2 > _FAR**2 * np.fmin(formula.var, fits.var)
        if far.any() and (shifted or (fits.scatter > scatter).any()):
            how = f"y is computed as x·α + β in {dtype_name(seen.computed)}, which cancels where "
            centre = f"y = norm(x - x.mean({seen.code.axes}, keepdim=True))"
            fix = centre if formula.size else _widened(seen.computed)
            yield self.found(how + _offset(formula, seen), fix)


class LowPrecision(Cause):
    name = "low_precision"
    known_for = (
        "mixed precision, 16-bit exports, torch itself on 16-bit input, and long float32 sums"
    )

    def roundings(self, formula: Formula, seen: Evidence) -> Iterator[Findings]:
        dtype, name = seen.computed, dtype_name(seen.computed)
        if dtype != seen.declared:
            how = f"y was computed in {name}"
        elif formula.var_error is not None:
            return  # A one-pass variance's errors dwarf these.
        elif dtype.itemsize > 2 and _drifted(formula, seen):
            how = f"the sum of a group's {formula.size:,} values drifts in {name}"
        elif dtype.itemsize > 2 and any(FoldedMean().roundings(formula, seen)):
            return
        else:
            how = f"the mean and other intermediate results were rounded to {name}"
        yield self.found(how, _widened(dtype))


def _drifted(formula: Formula, seen: Evidence) -> bool:
    errors, allowed = residuals(formula, replace(seen, drifts=False))
    return bool((errors[:2] > _DRIFTED * allowed[:2]).any())


def _widened(dtype: torch.dtype) -> str:
    wider = "float" if dtype.itemsize == 2 else "double"
    return f"y = norm.{wider}()(x.{wider}()).to(x.dtype)"


def _offset(formula: Formula, seen: Evidence) -> str:
    ratio: Array = abs(formula.mean) / np.sqrt(np.fmax(formula.var, seen.fits.var) + formula.eps)
    return f"the mean is up to {number(np.nan_to_num(ratio, posinf=0).max(), 2)} times the spread"

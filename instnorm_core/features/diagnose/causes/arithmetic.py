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
        (slope, level), size = formula.line(seen), formula.size
        steps = {
            "the variance": formula.var,
            "the output": abs(slope) * fits.reach + abs(level),
            "x": fits.peak,
        }
        steps |= {"the squares": fits.reach**2, "x²": fits.peak**2} if size else {}
        sums = {
            "the sum of squares": size * formula.var,
            "the sum of x²": size * (formula.var + formula.mean**2),
            "the sum of x": size * abs(formula.mean),
        }
        for dtype in (torch.float32, torch.float16):
            known = dtype in (torch.float32, seen.computed)
            if not known and seen.sloped.any():
                return  # The digits of the groups that are left would have shown float16.
            for step, value in (steps | sums if known else steps).items():
                # Just those groups are lost in which this step passes the limit, within 2%.
                share = value / torch.finfo(dtype).max
                if (share[dead] > 0.98).all() and dead[varies & (share > 1.02)].all():
                    how = f"{step} overflowed {dtype_name(dtype)} in {count(dead.sum(), 'group')}"
                    var = np.where(spoiled, np.nan, np.where(dead, np.inf, formula.var))
                    yield self.changed(formula, how, _widened(dtype), var=var)
                    return


class OnePassVariance(Cause):
    name = "one_pass_variance"
    known_for = "Flax, unless use_fast_variance=False; older Keras on torch; many GPU kernels"
    _UNITS = 3  # Roundings of mean(x²), beside the drift of its sums.
    _FINEST = 256  # A difference of two rounded numbers is 0, or at least a rounding over this.

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        """mean(x²) - mean(x)² is off by some roundings of mean(x²), and can come out negative."""
        square, var = formula.mean**2, formula.var
        if formula.rare or not formula.size or not (square > _FAR**2 * var).any():
            return
        divisor = formula.weight / seen.fits.slope
        if seen.computed.itemsize == 2 and not self._on_grid(
            divisor**2 - formula.eps, square, seen
        ):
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
        tiny = divisor**2 < seen.unit * square / self._FINEST
        tiny |= np.isclose(
            divisor, formula.divisor.of(0 * square, formula.eps), 1 / self._FINEST, 0
        )
        if (lost := seen.sloped & tiny & (error > var)).any():
            var, error = np.where(lost, 0, var), np.where(lost, 0, error)
            yield self.changed(formula, how, fix, var=var, var_error=error)

    @staticmethod
    def _on_grid(var: Array, square: Array, seen: Evidence) -> bool:
        """Whether each variance is a whole number of roundings of mean(x)², as a difference is.

        In 16 bits the error's bound is so wide that it would fit nearly anything by itself.
        """
        step = seen.unit * 2 ** np.floor(np.log2(square)) / 2
        off = abs(var - np.round(var / step) * step)
        return not (off > step / 16 + 8 * seen.unit * abs(var))[seen.sloped].any()


class FoldedMean(Cause):
    name = "folded_mean"
    known_for = "torch itself on the CPU, ONNX Runtime, and older Keras"

    def roundings(self, formula: Formula, seen: Evidence) -> Iterator[Findings]:
        """x·α and β are each as large as the offset, and are rounded before they cancel."""
        if seen.computed.itemsize == 2:
            return
        fits, (slope, _) = seen.fits, formula.line(seen)
        # The margins that the same lines would have if x were centred on 0.
        centred = replace(seen, all_fits=seen.all_fits._replace(mean=0 * seen.all_fits.mean))
        moved = replace(formula, mean=formula.mean - fits.mean)
        _, shift, scatter, _ = margins(moved, replace(centred, drifts=False), slope)
        # After x - mean, y is β where x is a number of the format. After folding, it needn't be.
        mean = fits.mean - (fits.level - formula.bias) / np.where(seen.sloped, fits.slope, slope)
        nearest = mean if seen.computed == torch.float64 else mean.astype(np.float32)
        between = abs((mean - nearest) * slope) > 2 * shift
        exact = not formula.free and formula.var_error is None
        shifted = exact and between.any() and not _drifted(formula, seen)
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

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        fits, size = seen.fits, formula.size
        if formula.findings or seen.computed.itemsize > 2:
            return
        if formula.eps and not torch.tensor(formula.eps, dtype=seen.computed):
            how = f"ε = {number(formula.eps)} is too small for {dtype_name(seen.computed)}"
            yield self.changed(formula, how, _widened(seen.computed), eps=0.0)
        # A sum that is kept in 16 bits stops growing at a power of two, which dwarfs each term.
        if size * seen.unit < 2:
            return
        mean = fits.mean - (fits.level - formula.bias) / fits.slope
        var = (formula.weight / fits.slope) ** 2 - formula.eps
        mean, var = (np.sign(a) * 2 ** np.round(np.log2(abs(a) * size)) / size for a in (mean, var))
        mean = np.where(abs(fits.mean) - abs(mean) > seen.std / 8, mean, fits.mean)
        terms = fits.var + (fits.mean - mean) ** 2
        if ((var < terms) & (var * size * seen.unit > terms)).all():
            how = f"the sums were kept in {dtype_name(seen.computed)}, where they stopped growing"
            yield self.changed(formula, how, _widened(seen.computed), mean=mean, var=var, bits=2)

    def roundings(self, formula: Formula, seen: Evidence) -> Iterator[Findings]:
        dtype, name = seen.computed, dtype_name(seen.computed)
        if self.name in formula.findings:
            return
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

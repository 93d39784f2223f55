"""The few numbers that an explanation has to account for, and how exactly they are known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from instnorm_core.features.diagnose.alignments import Alignment, coarsest, linear_fits
from instnorm_core.features.diagnose.fits import Fits
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case
from instnorm_core.norm.normalization import Stats

_BEYOND_16_BITS = 500  # A mean of this many spreads leaves 16 bits no digits for the spread.
_LANES = 16  # A vectorized sum drifts by about one rounding for each so many values,
_MOST_DRIFT = 4096  # and by at most this many roundings.
_AVERAGED = (
    256  # Rounding errors are correlated, so they average out over this many values at most.
)


@dataclass(frozen=True)
class Evidence:
    """One alignment's fits, with what was intended. Arrays are (samples, channels).

    Errors come in stacks of three, all in y's units: a line's tilt at one standard deviation of x,
    its shift, and the scatter around it.
    """

    fits: Fits
    size: int  # Values in a group.
    eps: float
    weight: Array
    bias: Array
    running: Stats | None
    declared: torch.dtype  # The coarser of x's and y's dtypes.
    computed: torch.dtype  # The format that y's digits, or a cast of x, give away.
    cast: torch.dtype | None

    @classmethod
    def of(
        cls,
        case: Case,
        alignment: Alignment,
        fits: Fits,
        computed: torch.dtype,
        cast: torch.dtype | None = None,
    ) -> "Evidence":
        shape = fits.mean.shape
        applies = alignment.has_channels and shape[1] == case.layout.channels
        parameters = (case.weight, case.bias) if applies else (1.0, 0.0)
        weight, bias = (np.broadcast_to(values, shape) for values in parameters)
        running = case.running if applies else None
        declared = coarsest(case.x.dtype, alignment.y.dtype)
        offsets = abs(fits.mean[:8, :32]) > _BEYOND_16_BITS * np.sqrt(fits.var[:8, :32])
        if computed.itemsize == 2 and offsets.mean() > 0.5:
            # 16 bits couldn't hold such an x, so y's short digits come from cancellation.
            computed = torch.float32
        formats = declared, coarsest(declared, computed, cast or declared)
        return cls(fits, alignment.x.shape[2], case.eps, weight, bias, running, *formats, cast)

    @property
    def tolerances(self) -> tuple[float, float]:
        return TOLERANCES[self.declared]

    def at(self, groups: Any) -> "Evidence":
        fits = Fits(*(part[groups] for part in self.fits))
        return replace(self, fits=fits, weight=self.weight[groups], bias=self.bias[groups])

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self.fits.var)

    @cached_property
    def spread(self) -> Array:
        """y's standard deviation along the line."""
        return abs(self.fits.slope) * self.std  # type: ignore[no-any-return]

    @cached_property
    def finite(self) -> Array:
        return np.isfinite(self.fits.level + self.spread)  # type: ignore[no-any-return]

    @cached_property
    def flat(self) -> Array:
        """Groups where x varies and y doesn't."""
        return (self.fits.var > 0) & (self.spread == 0) & (self.fits.scatter == 0)  # type: ignore[no-any-return]

    @cached_property
    def magnitude(self) -> Array:
        """The size of the values that each of the three errors is a rounding of."""
        fits = self.fits
        typical = abs(fits.level) + self.spread
        largest = abs(fits.level) + abs(fits.slope) * fits.reach
        return np.nan_to_num(np.array([typical, typical, largest]), posinf=0)  # type: ignore[no-any-return]

    @property
    def working_unit(self) -> float:
        """Sums are taken in float32 at least."""
        return torch.finfo(torch.promote_types(self.computed, torch.float32)).eps

    @property
    def drift(self) -> float:
        """The relative error that a sum can reach when it takes one value after another."""
        return float(
            self.working_unit * (self.size**0.5 / 2 + min(self.size / _LANES, _MOST_DRIFT))
        )

    @cached_property
    def ordinary(self) -> Array:
        """Errors too small to need a cause: about `assert_close`'s tolerances."""
        rtol, atol = self.tolerances
        sums = self.working_unit * self.size**0.5
        relative = np.array([rtol + sums, rtol + sums, 2 * rtol])[:, None, None]
        return np.array([0.5, 1, 1.5])[:, None, None] * atol + relative * self.magnitude  # type: ignore[no-any-return]

    @cached_property
    def resolution(self) -> Array:
        """How well a tilt or a shift is known at best."""
        unit = torch.finfo(self.computed).eps / min(self.size, _AVERAGED) ** 0.5
        unit += self.working_unit * (2 + self.size**0.5 / _LANES)
        return self.tolerances[1] / 64 + unit * self.magnitude[0]  # type: ignore[no-any-return]


def gather(case: Case, alignment: Alignment, computed: torch.dtype) -> Evidence | None:
    """None where y isn't linear in x."""
    straight = linear_fits(alignment)
    return straight and Evidence.of(case, alignment, straight[0], computed, straight[1])

"""The few numbers for each group that an explanation has to account for."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.findings import Code
from instnorm_core.features.diagnose.fits import Fits, fit
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.inputs import coarsest

_FORMATS = (torch.bfloat16, torch.float16, torch.float32)  # From the coarsest.
_BEYOND_16_BITS = 500  # A mean of this many spreads leaves 16 bits no digits for the spread.
_CAST_SIGMAS = 12  # By how many of its own standard errors a cast of x must improve the fit.


@dataclass(frozen=True)
class Evidence:
    """One alignment's fits, or a `block` of them. Arrays are (samples, channels)."""

    alignment: Alignment
    code: Code
    all_fits: Fits
    computed: torch.dtype  # The format that y was computed in, as far as the values show.
    block: Any = ...
    drifts: bool = True  # Whether long sums may drift, as they do when added one by one.

    @classmethod
    def of(cls, alignment: Alignment, code: Code) -> "Evidence":
        return cls(alignment, code, fit(*alignment.rows), _computed_format(*alignment.sample))

    @classmethod
    def of_sample(cls, alignment: Alignment, code: Code) -> "Evidence":
        """From a few values. It can only tell whether y is linear in x."""
        return cls(alignment, code, fit(*alignment.sample), _computed_format(*alignment.sample))

    def at(self, block: Any) -> "Evidence":
        return replace(self, block=block)

    def pick(self, values: Array | float) -> Array:
        """This block's part of anything that broadcasts over all groups."""
        return np.broadcast_to(values, self.all_fits.mean.shape)[self.block]  # type: ignore[no-any-return]

    @cached_property
    def fits(self) -> Fits:
        return Fits(*map(self.pick, self.all_fits))

    @cached_property
    def size(self) -> int:
        return self.alignment.size

    @cached_property
    def intended_channels(self) -> bool:
        """Whether the intended γ, β and running statistics apply to these groups."""
        layout = self.code.case.layout
        same = self.alignment.groups == (layout.samples, layout.channels)
        return same and self.alignment.has_channels and not self.alignment.bare

    @cached_property
    def parameters(self) -> tuple[Array, Array]:
        """The intended γ and β of all groups, or 1 and 0 where they don't apply."""
        case, alignment = self.code.case, self.alignment
        shape, times = alignment.groups, alignment.per_channel
        applies = not alignment.bare and shape[1] == case.layout.channels * times
        parts = (p.repeat(times, -1) for p in (case.weight, case.bias)) if applies else (1.0, 0.0)
        weight, bias = (np.broadcast_to(part, shape) for part in parts)
        return weight, bias

    @cached_property
    def declared(self) -> torch.dtype:
        return coarsest(self.alignment.x.dtype, self.alignment.y.dtype)

    @cached_property
    def unit(self) -> float:
        """The relative spacing of the numbers that y was computed with."""
        return torch.finfo(self.computed).eps

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self.fits.var)

    @cached_property
    def finite(self) -> Array:
        """Groups in which x and y have no NaN and no infinity."""
        return np.isfinite(self.fits.level + self.fits.slope * self.std)  # type: ignore[no-any-return]

    @cached_property
    def flat(self) -> Array:
        """Groups in which x varies and y doesn't."""
        return (self.fits.var > 0) & (self.fits.slope == 0) & (self.fits.scatter == 0)  # type: ignore[no-any-return]

    @cached_property
    def sloped(self) -> Array:
        """Groups in which y's slope could be measured."""
        return self.finite & (self.fits.slope != 0)  # type: ignore[no-any-return]


def _computed_format(x: Tensor, y: Tensor) -> torch.dtype:
    """A format coarser than the tensors' own needs a sign: y's digits, or a fit to a cast x."""
    declared = coarsest(x.dtype, y.dtype)
    coarser = [dtype for dtype in _FORMATS if torch.finfo(dtype).eps > torch.finfo(declared).eps]
    plain = fit(x, y)
    # Far from 0, y's digits are few because of cancellation, and say nothing about the format.
    far = (abs(plain.mean) > _BEYOND_16_BITS * np.sqrt(plain.var)).mean() > 0.5
    for dtype in coarser:
        if not (far and dtype.itemsize == 2) and _has_digits_of(dtype, y):
            return dtype
    telling = np.isfinite(plain.rms) & (plain.rms > 0) & (plain.distinct > 2)
    freedom = telling.sum() * (x.shape[2] - 2)
    for dtype in coarser if freedom else ():
        gain = np.median(fit(x.to(dtype), y).rms[telling] / plain.rms[telling]) ** 2
        if gain < math.exp(-_CAST_SIGMAS / freedom**0.5):
            return dtype
    return declared


def _has_digits_of(dtype: torch.dtype, y: Tensor) -> bool:
    """Whether y fits that format and, unlike quantized values, is finer where it is smaller."""
    values = y[y.isfinite()]
    if not values.to(dtype).to(y.dtype).equal(values) or len(values.abs().unique()) < 3:
        return False
    low, high = values.abs().aminmax()
    widest_step = torch.finfo(dtype).eps * 2.0 ** math.floor(math.log2(high))
    return bool(low > high / 4 or (values.double() % widest_step).any())

"""One account of what the other implementation computes, and the line that it gives each group."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.kernels.formats import Array


class Divisor(NamedTuple):
    """What x - mean is divided by, `of(var, eps)`, and its inverse, `eps_for(var, divisor)`."""

    of: Callable[[Array, float], Array]
    eps_for: Callable[[Array, Array], Array]


ROOT = Divisor(lambda var, eps: np.sqrt(var + eps), lambda var, divisor: divisor**2 - var)


@dataclass(frozen=True)
class Formula:
    """y = weight * (x - mean) / divisor(var, eps) + bias. Arrays are (samples, channels)."""

    mean: Array
    var: Array
    size: int  # How many values the statistics are taken over, or 0 for fixed ones.
    weight: Array
    bias: Array
    eps: float
    divisor: Divisor = ROOT
    var_error: Array | None = None  # How far the variance may be off, beyond rounding.
    findings: Findings = field(default_factory=dict)  # How it departs from what was intended.
    bits: float = 0.0  # What it takes to write down the single numbers that were fitted.
    free: bool = False  # Whether each channel's γ and β were fitted.
    rare: bool = False  # A rare slip is only tried alone or with another ε.

    @classmethod
    def intended(cls, seen: Evidence) -> "Formula":
        case, (weight, bias) = seen.code.case, map(seen.pick, seen.parameters)
        if case.running and seen.intended_channels:
            mean, var = map(seen.pick, case.running)
            return cls(mean, var, 0, weight, bias, case.eps)
        return cls(seen.fits.mean, seen.fits.var, seen.size, weight, bias, case.eps)

    def rstd(self, seen: Evidence) -> Array:
        """1 / divisor. A variance that may be off is taken as near the measured one as allowed."""
        divisor = self.divisor.of(self.var, self.eps)
        if self.var_error is not None:
            least = np.nan_to_num(self.divisor.of(self.var - self.var_error, self.eps))
            most = self.divisor.of(self.var + self.var_error, self.eps)
            measured = np.clip(self.weight / seen.fits.slope, least, most)
            divisor = np.where(seen.sloped, measured, divisor)
        # Without ε, a constant group gives NaN in most code, and 0 in torch's and ours.
        return np.where((divisor == 0) & seen.finite, 0, 1 / divisor)

    def line(self, seen: Evidence) -> tuple[Array, Array]:
        """The slope of y against x, and y at x's mean."""
        slope = self.weight * self.rstd(seen)
        return slope, slope * (seen.fits.mean - self.mean) + self.bias

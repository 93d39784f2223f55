"""Causes that change what x - mean is divided by."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.features.diagnose.formula import ROOT, Divisor, Formula
from instnorm_core.features.diagnose.free_lines import channel_mean, trust
from instnorm_core.features.diagnose.rounding import margins
from instnorm_core.wording import number

_NORMALIZE = "y = (x - mean) / torch.sqrt(var + eps)"


class UnbiasedVariance(Cause):
    name = "unbiased_variance"
    known_for = "AdaIN ports, and any use of torch's x.var() or x.std() with their defaults"

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        if (size := formula.size) > 1 and not formula.rare:
            how = f"the variance is divided by {size - 1:,}, not by {size:,}"
            fix = f"var = x.var({seen.code.axes}, correction=0, keepdim=True)"
            yield self.changed(formula, how, fix, var=formula.var * (size / (size - 1)))


class EpsOutsideSqrt(Cause):
    name = "eps_outside_sqrt"
    known_for = "keras-contrib, and code that divides by x.std() + eps"
    _DIVISOR = Divisor(lambda var, eps: np.sqrt(var) + eps, lambda var, d: d - np.sqrt(var.clip(0)))

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        if not formula.rare:
            how = "ε is added to the standard deviation, not to the variance"
            yield self.changed(formula, how, _NORMALIZE, divisor=self._DIVISOR)


class WrongFormula(Cause):
    name = "formula"
    known_for = "hand-written kernels and ports, and RMSNorm or an L2 norm in its place"
    _DIVISORS = (
        (
            "x − mean is divided by the variance, not by its square root",
            Divisor(lambda var, eps: var + eps, lambda var, d: d - var),
        ),
        (
            "ε is a floor under the variance, sqrt(max(var, ε)), and isn't added to it",
            Divisor(
                lambda var, eps: np.sqrt(np.maximum(var, eps)),
                lambda var, d: np.where(d * d > var, d * d, -1),
            ),
        ),
        (
            "the square root is taken twice, as when σ is passed for the variance",
            Divisor(lambda var, eps: np.sqrt(np.sqrt(var) + eps), lambda var, d: d * d - var**0.5),
        ),
        (
            "x − mean is multiplied by σ, not divided by it",
            Divisor(lambda var, eps: 1 / np.sqrt(var + eps), lambda var, d: var * np.nan),
        ),
        (
            "x is centred, but not divided by σ",
            Divisor(lambda var, eps: np.ones_like(var), lambda var, d: var * np.nan),
        ),
    )

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        if formula.findings:
            return
        mean, var = formula.mean, formula.var
        slips: dict[str, dict[str, Any]] = {how: {"divisor": d} for how, d in self._DIVISORS}
        slips["the mean isn't subtracted"] = {"mean": 0 * mean}
        slips["the mean is added, not subtracted"] = {"mean": -mean}
        for how, changes in slips.items():
            yield self.changed(formula, how, _NORMALIZE, rare=True, **changes)
        square = var + mean**2
        slips = {
            "x is divided by its root mean square, as in RMSNorm": {
                "mean": 0 * mean,
                "var": square,
            },
            "the mean of x² is used as the variance": {"var": square},
            "the squares are summed, not averaged": {"var": var * seen.size},
        }
        for how, changes in slips.items() if formula.size else ():
            fix = f"{seen.code.statistics}\n{_NORMALIZE}"
            yield self.changed(formula, how, fix, rare=True, **changes)


class Eps(Cause):
    name = "eps"
    DEFAULTS = {  # noqa: RUF012
        1e-3: "Keras, TensorFlow Addons, keras-contrib and MXNet (1e-3)",
        1e-5: "torch, ONNX, Paddle, tinygrad and MLX (1e-5)",
        1e-6: "Flax (1e-6)",
        1e-8: "StyleGAN (1e-8)",
    }
    known_for = "; ".join(DEFAULTS.values())
    _ODD_BITS = 3  # People choose powers of ten. Any other ε costs this, and its digits.

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        values: dict[float, str] = {}
        low, high = self._range(formula, seen)
        if low <= high and not low <= formula.eps <= high and high < math.inf:
            eps = _roundest(low, high)
            exact = high < 1.25 * low or high == 0
            text = number(eps, 6) if exact else f"roughly {number(eps, 1)}"
            values[eps] = text if eps or exact else f"under {number(high, 1)}"
            # Where the range is wide, one of these may still fit far more closely than the rest.
            values = {e: f"about {number(e)}" for e in self.DEFAULTS if low < e < high} | values
        if not formula.rare:  # `affine` comes next, and under another γ that range is wrong.
            for eps in self._under_any_weight(formula, seen):
                values.setdefault(eps, f"about {number(eps)}")
        for eps, text in values.items():
            digits = f"{eps:.9e}".partition("e")[0].replace(".", "").rstrip("0")
            # An ε of many digits can make up for nearly any other cause that is wrong.
            if eps != formula.eps and (len(digits) <= 2 or not formula.findings):
                bits = 0 if digits in ("", "1") else self._ODD_BITS + math.log2(10) * len(digits)
                findings = formula.findings | self.finding(eps, text, formula.eps)
                yield replace(formula, eps=eps, findings=findings, bits=formula.bits + bits)

    def finding(self, eps: float, text: str, intended: float) -> Findings:
        fix = f"eps = {intended!r}  # Pass it explicitly. Keras, Flax and ONNX call it epsilon."
        how = f"ε is {text}, not {number(intended, 6)}"
        return self.found(how, fix, self.DEFAULTS.get(eps, ""))

    @staticmethod
    def _range(formula: Formula, seen: Evidence) -> tuple[float, float]:
        """The values of ε that every group's slope allows."""
        fits, var = seen.fits, formula.var
        if ((var == 0) & (fits.var == 0) & ~seen.finite).any():
            return 0.0, 0.0  # Only 0 / 0 spoils a constant group.
        play = margins(formula, seen, fits.slope)[0] / seen.std
        slope, weight = abs(fits.slope), abs(formula.weight)
        error = 0 if formula.var_error is None else formula.var_error
        low = formula.divisor.eps_for(var + error, weight / (slope + play))
        high = formula.divisor.eps_for(var - error, weight / np.maximum(slope - play, 0))
        return low.max(where=seen.sloped, initial=0), high.min(where=seen.sloped, initial=np.inf)

    @staticmethod
    def _under_any_weight(formula: Formula, seen: Evidence) -> Iterator[float]:
        """slope² · var + slope² · ε = γ² is linear in ε and γ², which a channel's samples share."""
        yield from (1e-3, 1e-4, 1e-6, 1e-8)
        power = 2 if formula.divisor is ROOT else 1  # With ε outside the root, drop the squares.
        steep = abs(seen.fits.slope) ** power
        known = steep * formula.var ** (power / 2)
        weights = trust(formula, seen)[0] * (seen.fits.slope * seen.std / known) ** 2
        usable = seen.sloped & np.isfinite(weights + known)
        weights, steep, known = (np.where(usable, part, 0) for part in (weights, steep, known))
        steep, known = (part - channel_mean(part, weights) for part in (steep, known))
        eps = -(weights * steep * known).sum() / (weights * steep**2).sum()
        # An ε above every variance fixes each channel's divisor, which many faults do.
        if len(known) > 1 and -math.inf < eps < formula.var.max(where=usable, initial=0):
            yield _roundest(eps / 3, eps * 3) if eps > formula.eps / 300 else 0.0
            yield from (float(f"{eps:.{digits}e}") for digits in (0, 1) if eps > 0)


def _roundest(low: float, high: float) -> float:
    """0, a power of ten, or else the number with the fewest digits, within a range."""
    if low <= 0:
        return 0.0
    middle = math.sqrt(low) * math.sqrt(high)
    choices = (f"1e{round(math.log10(middle))}", *(f"{middle:.{n}e}" for n in range(17)))
    return next((value for value in map(float, choices) if low <= value <= high), middle)

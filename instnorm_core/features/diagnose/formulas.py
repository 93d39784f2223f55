"""What another implementation may compute in exact arithmetic, and the lines that would give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.statistics import pooled_stats
from instnorm_core.norm.normalization import Stats


@dataclass(frozen=True, eq=False)
class Grouping:
    """The statistics that each group is normalized by, over `size` values; 0 for fixed ones."""

    mean: Array
    var: Array
    size: int
    cause: str = ""
    how: str = ""
    fitted: bool = False  # Any fixed statistics: a free line for each channel.

    def at(self, groups: Any) -> "Grouping":
        return replace(self, mean=self.mean[groups], var=self.var[groups])


class Formula(NamedTuple):
    grouping: Grouping
    unbiased: bool = False
    outside: bool = False
    other_eps: bool = False
    affine: Literal["intended", "dropped", "fitted"] = "intended"

    @property
    def causes(self) -> frozenset[str]:
        present = {
            self.grouping.cause: bool(self.grouping.cause),
            "unbiased_variance": self.unbiased,
            "eps_outside_sqrt": self.outside,
            "eps": self.other_eps,
            "affine": self.affine != "intended",
        }
        return frozenset(name for name, there in present.items() if there)

    @property
    def free_lines(self) -> bool:
        return self.affine == "fitted" or self.grouping.fitted

    @property
    def var(self) -> Array:
        size = self.grouping.size
        return self.grouping.var * (size / (size - 1)) if self.unbiased else self.grouping.var

    def divisor(self, var: Array, eps: float) -> Array:
        return np.sqrt(var) + eps if self.outside else np.sqrt(var + eps)


class Prediction(NamedTuple):
    """A formula with its free numbers filled in, and the line that it gives each group."""

    formula: Formula
    eps: float
    weight: Array
    bias: Array
    slope: Array
    level: Array


def groupings(seen: Evidence, has_channels: bool) -> Iterator[Grouping]:
    """Every set of groups that may share statistics, the intended one first."""
    fits, (samples, channels) = seen.fits, seen.fits.mean.shape

    def pooled(down: int, across: int, how: str) -> Grouping:
        mean, var = pooled_stats(Stats(fits.mean, fits.var), down, across)
        return Grouping(mean, var, seen.size * down * across, "wrong_axes", how)

    own = Grouping(fits.mean, fits.var, seen.size)
    if seen.running:
        mean, var = (np.broadcast_to(part, fits.mean.shape) for part in seen.running)
        yield Grouping(mean, var, 0)
        how = "each group's own statistics were used, in place of the running ones"
        own = replace(own, cause="running_stats", how=how)
    yield own
    if not has_channels:
        return
    # These only set the units in which each channel's line is fitted.
    mean, var = (np.nan_to_num(a[:1], posinf=0, neginf=0).repeat(samples, 0) for a in fits[:2])
    how = "each channel has fixed statistics, as in a tracking layer's eval mode"
    yield Grouping(mean, np.where(var > 0, var, 1), 0, "running_stats", how, fitted=True)
    if samples > 1:
        yield pooled(samples, 1, "statistics were shared across the batch, as in BatchNorm")
    if channels > 1:
        how = "all channels shared their statistics, as in LayerNorm or a batch read as unbatched"
        yield pooled(1, channels, how)
    if samples > 1 and channels > 1:
        yield pooled(samples, channels, "one mean and one variance served the whole tensor")
    for across in range(2, channels // 2 + 1):
        if channels % across == 0:
            how = f"channels shared statistics, as in GroupNorm with {channels // across} groups"
            yield pooled(1, across, how)


def formulas(seen: Evidence, grouping: Grouping, has_channels: bool) -> Iterator[Formula]:
    """Every combination of departures, less those that another one in it would absorb."""
    if grouping.fitted:
        yield from (Formula(grouping), Formula(grouping, affine="fitted"))
        return
    affines: list[Any] = ["intended"]
    if (seen.weight != 1).any() or seen.bias.any():
        affines.append("dropped")
    if has_channels and len(seen.weight) > 1:
        affines.append("fitted")
    elif has_channels and not grouping.cause:
        yield Formula(grouping, affine="fitted")
    both = (False, True)
    for options in product(both if grouping.size > 1 else both[:1], both, both, affines):
        yield Formula(grouping, *options)


def intended(seen: Evidence) -> Formula:
    return Formula(next(groupings(seen, has_channels=False)))


def predict(seen: Evidence, formula: Formula, eps: float | None = None) -> Prediction:
    if eps is None:
        eps = estimate_eps(seen, formula)[0] if formula.other_eps else seen.eps
    rstd = 1 / formula.divisor(formula.var, eps)
    if eps == seen.eps == 0:
        rstd = np.where((formula.var == 0) & seen.finite, 0, rstd)
    standard = (seen.fits.mean - formula.grouping.mean) * rstd
    weight, bias = _parameters(seen, formula)
    if formula.free_lines:
        weight, bias = _fit_affine(seen, rstd, standard)
    return Prediction(formula, eps, weight, bias, weight * rstd, weight * standard + bias)


def estimate_eps(seen: Evidence, formula: Formula) -> tuple[float, float]:
    """The roundest ε that the slopes allow, and its margin of error.

    slope² * var + slope² * ε = γ² is linear in ε and γ²; with ε outside the root, drop the squares.
    """
    if ((formula.var == 0) & ~seen.finite).any():  # Only 0 / 0 spoils a constant group.
        return 0.0, 0.0
    power = 1 if formula.outside else 2
    steep, var = abs(seen.fits.slope) ** power, formula.var ** (power / 2)
    if (floor := _eps_alone(seen, formula) ** power) < seen.eps * 0.99:
        return float(f"{floor:.2g}"), floor / 20
    error = power * seen.resolution / seen.spread
    left, right = abs(_parameters(seen, formula)[0]) ** power - steep * var, steep
    trust = 1 / (error * steep * (var + seen.eps)) ** 2
    if formula.affine != "fitted":
        trust = 1 / (error * (left + steep * var)) ** 2
    usable = np.isfinite(trust + left + right) & (seen.spread > 0)
    trust, left, right = (np.where(usable, part, 0) for part in (trust, left, right))
    if formula.affine == "fitted":
        left, right = (part - _channel_mean(part, trust) for part in (left, right))
    eps = (trust * left * right).sum() / (trust * right**2).sum()
    unrest = (trust * (left - eps * right) ** 2).sum() / usable.sum()
    # Groups' 16-bit roundings average out. Finer errors, such as a drifting sum's, may be shared.
    information = trust * right**2
    known = max(information.max(), information.sum() / 4 * (seen.computed.itemsize == 2))
    margin = float(2 * np.sqrt(max(1, unrest) / known))
    if not np.isfinite(eps + margin):
        return seen.eps, np.inf
    if abs(eps - seen.eps) <= margin:
        return seen.eps, margin
    rounded = (float(f"{eps:.{digits}e}") for digits in range(17))
    return 0.0 if eps < margin else next(e for e in rounded if abs(e - eps) <= margin), margin


def determined_eps(seen: Evidence, formula: Formula, tilts: Array | float = 0.0) -> float | None:
    """None where a value a quarter off would fit too, given that rounding may add `tilts`."""
    eps, margin = estimate_eps(seen, formula)
    eps = eps if formula.other_eps else seen.eps
    divisor = formula.divisor(formula.var, eps)
    effect = seen.spread * (formula.divisor(formula.var, 1.25 * eps) / divisor - 1)
    shows = (effect >= tilts / 8).any()
    return eps if margin <= eps / 4 and shows and not formula.grouping.fitted else None


def _eps_alone(seen: Evidence, formula: Formula) -> float:
    """The smallest divisor that is far under its group's spread: there, the variance was lost."""
    divisor = abs(_parameters(seen, formula)[0] / seen.fits.slope)
    lost = (divisor > 0) & (divisor**2 < formula.var / 4) & (formula.affine != "fitted")
    return float(np.min(divisor, where=lost, initial=np.inf))


def _parameters(seen: Evidence, formula: Formula) -> tuple[Array, Array]:
    if formula.affine == "dropped":
        return np.ones_like(seen.weight), np.zeros_like(seen.bias)
    return seen.weight, seen.bias


def _fit_affine(seen: Evidence, rstd: Array, standard: Array) -> tuple[Array, Array]:
    """Each channel's γ and β, by least squares on its groups' slopes and levels together."""
    usable = seen.finite & np.isfinite(rstd + standard)
    parts = seen.resolution**-2, rstd * seen.std * ~seen.flat, seen.fits.slope * seen.std, standard
    trust, unit, tilt, standard, level = (np.where(usable, a, 0) for a in (*parts, seen.fits.level))
    apart = standard - _channel_mean(standard, trust)
    rise = level - _channel_mean(level, trust)
    information = (trust * (unit**2 + apart**2)).sum(axis=0)
    weight = (trust * (unit * tilt + apart * rise)).sum(axis=0) / information
    # A channel that is flat throughout has γ = 0, unless an overflow may have flattened it.
    squares = (seen.fits.var + seen.fits.mean**2) * seen.size
    muted = (seen.flat & (squares < torch.finfo(seen.computed).max)).any(axis=0)
    weight = np.where(information > 0, weight, np.where(muted, 0, seen.weight))
    return weight, np.broadcast_to(_channel_mean(level - weight * standard, trust), weight.shape)


def _channel_mean(values: Array, trust: Array) -> Array:
    return (trust * values).sum(axis=0) / np.maximum(trust.sum(axis=0), 1e-300)  # type: ignore[no-any-return]

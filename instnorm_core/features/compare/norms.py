"""Instance, batch, layer and group norm: one formula, and four choices of what shares statistics.

Every norm spans the spatial axes, so its statistics are the groups' own, merged over a
block of samples and channels. That takes no second pass over the tensor, and no transposed copy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.histograms import Histogram, histogram
from instnorm_core.measure.lines import Lines
from instnorm_core.measure.statistics import pooled_stats
from instnorm_core.measure.thumbnails import Thumbnails
from instnorm_core.measure.window import Window
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.layout import Layout, require_spread
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import listed, number

USUAL_GROUPS = 32  # The G of the paper that introduced group norm, and of most networks since.

Where = tuple[slice, slice]  # Some samples and some channels.
EVERYWHERE = slice(None), slice(None)


@dataclass(frozen=True)
class Norm:
    """How many samples and channels share statistics. Equality ignores the name."""

    name: str = field(compare=False)
    samples: int
    channels: int

    def __str__(self) -> str:
        return f"{self.name} norm"

    def statistics(self, layout: Layout) -> int:
        return layout.groups // (self.samples * self.channels)

    def values_each(self, layout: Layout) -> int:
        return layout.group_size * self.samples * self.channels

    def axes(self, layout: Layout) -> str:
        """What one mean is taken over, such as "N, H, W"."""
        channels = "C" if self.channels == layout.channels else f"{self.channels:,} of C"
        leading = ["N"] * (self.samples > 1) + [channels] * (self.channels > 1)
        return ", ".join([*leading, *layout.axes[-layout.dims :]])

    def reach(self, where: Where) -> Where:
        """Everything that shares statistics with some part of `where`."""
        samples, channels = (
            slice(part.start // size * size, -(-part.stop // size) * size)
            for part, size in zip(where, (self.samples, self.channels), strict=True)
        )
        return samples, channels


INSTANCE = Norm("instance", 1, 1)


def four_norms(layout: Layout, groups: int | None = None) -> tuple[Norm, ...]:
    """Instance, batch, layer and group norm, the last with `groups` groups of channels."""
    require_spread(layout)
    groups = default_groups(layout.channels) if groups is None else groups
    if groups not in (choices := divisors(layout.channels)):
        raise InstNormError(
            f"Group norm needs a number of groups that divides C = {layout.channels}, but got "
            f"{groups!r}. Use one of {', '.join(map(str, choices))}."
        )
    return (
        INSTANCE,
        Norm("batch", layout.samples, 1),
        Norm("layer", 1, layout.channels),
        Norm("group", 1, layout.channels // int(groups)),
    )


def divisors(channels: int) -> list[int]:
    low = [d for d in range(1, math.isqrt(channels) + 1) if channels % d == 0]
    return sorted({*low, *(channels // d for d in low)})


def default_groups(channels: int) -> int:
    """The G nearest the usual 32 that makes group norm neither instance nor layer norm."""
    between = divisors(channels)[1:-1] or [channels]
    return min(between, key=lambda groups: abs(groups - USUAL_GROUPS))


def own_stats(case: Case, where: Where = EVERYWHERE) -> Stats:
    """Each group's own statistics, with a row per sample and a column per channel."""
    return Stats(*(part.reshape(-1, case.layout.channels)[where] for part in case.stats))


def merged(own: Stats, norm: Norm) -> Stats:
    """The statistics that `norm` gives each group: those of its whole block."""
    mean, var = pooled_stats(own, norm.samples, norm.channels)
    return Stats(mean, np.where(var < np.inf, var, np.nan))  # An infinite σ² would give y = 0.


@remembered
def norm_stats(case: Case, norm: Norm) -> Stats:
    """What `norm` normalizes each group with: the input's statistics, never running ones."""
    return merged(own_stats(case), norm)


def norm_output(case: Case, norm: Norm) -> Tensor:
    """The whole output of `norm`, with the case's ε, γ and β."""
    mean, var, weight, bias = (
        torch.from_numpy(part.flatten())
        for part in (*norm_stats(case, norm), case.weight, case.bias)
    )
    return kernel_for(case.x).rescale(case.x, mean, var, case.eps, weight, bias)


def affine(case: Case, where: Where = EVERYWHERE) -> list[Array]:
    """Each group's γ and β, with a row per sample and a column per channel."""
    return [
        p.reshape(-1, case.layout.channels)[where] for p in (case.group_weight, case.group_bias)
    ]


def lines_of(case: Case, stats: Stats, where: Where = EVERYWHERE) -> Lines:
    """The straight line from x to y of each group at `where`, if it is normalized with `stats`."""
    return Lines.normalizing(stats, case.eps, *affine(case, where))


def norm_lines(case: Case, norm: Norm, where: Where = EVERYWHERE) -> Lines:
    return lines_of(case, Stats(*(part[where] for part in norm_stats(case, norm))), where)


@np.errstate(all="ignore")
def squared_change(values: Stats, before: Lines, after: Lines) -> Array:
    """The mean squared change of each group's outputs, exact from its values' two moments."""
    old, new = ((values.mean - lines.shift) * lines.scale for lines in (before, after))
    return (new - old) ** 2 + (np.sqrt(values.var) * (after.scale - before.scale)) ** 2  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def rms(squares: Array) -> float:
    """The root of the mean of `squares`, leaving out those that are NaN."""
    sound = ~np.isnan(squares)
    return float(np.sqrt(squares.sum(where=sound) / sound.sum()))


@dataclass(frozen=True)
class Outcome:
    """One norm's output: the drawn values, a histogram of all, and the RMS from instance norm's."""

    norm: Norm
    drawn: Array
    histogram: Histogram
    from_instance: float


@dataclass(frozen=True)
class Comparison:
    thumbnails: Thumbnails
    outcomes: list[Outcome]

    @property
    def sentence(self) -> str:
        instance, *others = self.outcomes
        apart = [
            f"{number(other.from_instance, 2)} for {other.norm}"
            for other in others
            if other.norm != instance.norm and not math.isnan(other.from_instance)
        ]
        return f"The RMS distance from instance norm's output is {listed(apart)}." if apart else ""

    @property
    def coincidences(self) -> str:
        """Which norms are the same one at this shape."""
        instance, batch, layer, group = (outcome.norm for outcome in self.outcomes)
        found = ["With one sample, batch norm is instance norm."] if batch == instance else []
        if layer == instance:
            found.append("With one channel, layer and group norm are instance norm.")
        elif group == instance:
            found.append("With G = C, group norm is instance norm.")
        elif group == layer:
            found.append("With G = 1, group norm is layer norm.")
        if len(divisors(layer.channels)) == 2:
            found.append(f"C = {layer.channels} allows no G between 1 and C.")
        return " ".join(found)

    @property
    def omission(self) -> str:
        histograms = [(outcome.norm, outcome.histogram) for outcome in self.outcomes]
        kinds: dict[str, Callable[[Histogram], int]] = {
            "Values too far out for the histograms": lambda h: h.below + h.above,
            "NaN or infinite outputs, left out of histograms and RMS": lambda h: h.nan + h.infinite,
        }
        return " ".join(
            f"{kind}: {listed(counts)}."
            for kind, amount in kinds.items()
            if (counts := [f"{amount(h):,} for {norm}" for norm, h in histograms if amount(h)])
        )


def compare(case: Case, norms: tuple[Norm, ...], thumbnails: Thumbnails) -> Comparison:
    """Run each of `norms` on `case`, and keep its outputs at the values of `thumbnails`."""

    def drawn(norm: Norm) -> Array:
        lines = norm_lines(case, norm, window_slices(thumbnails.window))
        groups = np.arange(lines.scale.size).reshape(-1, 1, 1)
        return _flat(lines)(thumbnails.before, groups)

    outcomes = [Outcome(norm, drawn(norm), *_whole(case, norm)) for norm in norms]
    return Comparison(thumbnails, outcomes)


def window_slices(window: Window) -> Where:
    samples, channels = window.samples, window.channels
    return slice(samples.start, samples.stop), slice(channels.start, channels.stop)


@remembered
def _whole(case: Case, norm: Norm) -> tuple[Histogram, float]:
    lines, instance = norm_lines(case, norm), norm_lines(case, INSTANCE)
    distance = rms(squared_change(own_stats(case), instance, lines))
    return histogram(case.x, _flat(lines), most_bins=64), distance


def _flat(lines: Lines) -> Lines:
    return Lines(*(part.ravel() for part in lines))

"""Where y is wrong, whatever the cause."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from instnorm_core.features.diagnose.fits import Distances, Fits
from instnorm_core.features.diagnose.pair import Pair
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.maps import GroupMap
from instnorm_core.measure.window import group_name
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.wording import count, digits_for, listed, number

_NEGLIGIBLE = 1e-5  # A share of σ that is too small to show in a sentence.
_MAP_SIDE = 64  # Cells along each side of the map of positions, or their square for one axis.


@dataclass(frozen=True)
class Errors:
    """y against one account of it: the largest error, overall and in each group."""

    largest: float
    outside_tolerance: int
    worst_group: str
    groups: GroupMap

    @classmethod
    def of(cls, errors: Distances, layout: Layout) -> "Errors":
        largest = errors.largest
        if largest.shape != (layout.samples, layout.channels):  # Another alignment's groups.
            shape = (*largest.shape, len(errors.by_position))
            layout = layout_of(shape[not layout.batched :], layout.batched)
        worst = group_name(layout, int(largest.argmax()))
        groups = GroupMap.of(layout, largest, worst=True)
        return cls(float(largest.max()), int(errors.outside.sum()), worst, groups)


@dataclass(frozen=True)
class Scatter:
    """Some values of the group with the largest error, and the line intended for them."""

    x: Array
    y: Array
    intended: Array
    omission: str


class Moments(NamedTuple):
    mean: float
    std: float


@dataclass(frozen=True)
class Where:
    """The values that rounding doesn't explain or, if there are none, that assert_close rejects.

    `positions` has the range that they span on each spatial axis. `implied` holds the mean and σ
    that would give y's line in the `group` with the largest error, and `true` those that should
    have been used there. `by_position` is the largest error at each position of the last two
    axes, and each of its cells covers a `block` of positions.
    """

    layout: Layout
    values: int
    samples: tuple[int, ...]
    channels: tuple[int, ...]
    positions: tuple[range, ...]
    nans: int
    infinities: int
    group: str
    implied: Moments
    true: Moments
    linear: bool  # Whether y is near enough a line in that group for `implied` to mean much.
    by_position: Array
    block: tuple[int, ...]

    @classmethod
    def of(cls, pair: Pair, layout: Layout) -> "Where":
        errors, worst, formula = pair.errors, pair.worst, pair.formula
        by_position = errors.by_position.reshape(layout.spatial)
        wrong, axes = by_position > 0, range(layout.dims)
        along = (np.asarray(wrong.any(axis=tuple(set(axes) - {axis}))) for axis in axes)
        spans = (
            range(a.argmax(), len(a) - a[::-1].argmax()) if a.any() else range(0) for a in along
        )
        fit = Fits(*(part[worst] for part in pair.seen.fits))
        mean = fit.mean - (fit.level - formula.bias[worst]) / fit.slope
        var = (formula.weight[worst] / fit.slope) ** 2 - formula.eps
        return cls(
            layout,
            int(errors.wrong.sum()),
            tuple(np.flatnonzero(errors.wrong.any(axis=1)).tolist()),
            tuple(np.flatnonzero(errors.wrong.any(axis=0)).tolist()),
            tuple(spans),
            int(errors.nans.sum()),
            int(errors.infinities.sum()),
            group_name(layout, worst[0] * layout.channels + worst[1]),
            Moments(float(mean), float(np.sqrt(max(var, 0)))),
            Moments(float(formula.mean[worst]), float(np.sqrt(formula.var[worst]))),
            bool(fit.rms <= 0.1 * abs(fit.slope) * np.sqrt(fit.var)),
            *_reduced(by_position),
        )

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, [self.places, self.non_finite, self.statistics]))

    @property
    def omission(self) -> str:
        if prod(self.block) == 1 or not self.values:
            return ""
        return f"A cell of the second map covers {' × '.join(map(str, self.block))} positions."

    @property
    def places(self) -> str:
        layout = self.layout
        if not self.values:
            return ""
        places = [_named("sample", self.samples, layout.samples)] * layout.batched
        places.append(_named("channel", self.channels, layout.channels))
        spans = zip(layout.axes[-layout.dims :], self.positions, layout.spatial, strict=True)
        parts = [f"{a} = {_run(span)}" for a, span, size in spans if len(span) < size]
        return (
            f"y is wrong in {self.values:,} of {count(layout.size, 'value')}: "
            f"in {' and '.join(places)}{', at ' * bool(parts)}{' and '.join(parts)}."
        )

    @property
    def non_finite(self) -> str:
        kinds = (self.nans, "NaN value"), (self.infinities, "infinite value")
        found = " and ".join(count(*kind) for kind in kinds if kind[0])
        return f"y has {found}." if found else ""

    @property
    def statistics(self) -> str:
        implied, true = self.implied, self.true
        if not self.values or not np.isfinite(true).all():
            return ""

        gaps = np.abs(np.subtract(implied, true))
        gaps = np.where(gaps > _NEGLIGIBLE * true.std, gaps, true.std)

        def text(moments: Moments) -> str:
            """With enough digits to show how the two differ."""
            digits = (max(3, digits_for(*pair, 2)) for pair in zip(true, gaps, strict=True))
            return " and ".join(map(number, moments, digits))

        if not np.isfinite(implied).all():
            return f"In {self.group}, y implies no mean or σ; the true ones are {text(true)}."
        subject = "y implies" if self.linear else "y isn't linear in x. Its best line implies"
        return (
            f"In {self.group}, {subject} a mean and σ of {text(implied)}; the true ones are "
            f"{text(true)}."
        )


def _reduced(by_position: Array) -> tuple[Array, tuple[int, ...]]:
    """A picture of bounded size, in which every cell shows the largest error that it covers."""
    picture = by_position.max(axis=0) if by_position.ndim == 3 else by_position
    side = _MAP_SIDE if picture.ndim == 2 else _MAP_SIDE * 8
    block = tuple(-(-size // side) for size in picture.shape)
    for axis in reversed(range(picture.ndim)) if prod(block) > 1 else ():
        picture = np.maximum.reduceat(picture, range(0, picture.shape[axis], block[axis]), axis)
    return picture, block


def _named(noun: str, indices: tuple[int, ...], total: int) -> str:
    """Such as "every sample", "channel 3" or "channels 0, 2 and 9 to 15"."""
    if len(indices) == total > 1:
        return f"every {noun}"
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    if len(runs) > 4:
        return f"{len(indices):,} of {count(total, noun)}, from {indices[0]} to {indices[-1]}"
    return (
        f"{noun}{'s' * (len(indices) > 1)} {listed([_run(range(r[0], r[-1] + 1)) for r in runs])}"
    )


def _run(indices: range) -> str:
    return f"{indices[0]} to {indices[-1]}" if len(indices) > 1 else str(indices[0])

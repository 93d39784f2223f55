"""Normalizing in tiles, as sliding-window inference does, against normalizing whole."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from instnorm_core.features.compare.experiments import NotApplicable
from instnorm_core.features.compare.norms import (
    INSTANCE,
    Norm,
    lines_of,
    merged,
    norm_lines,
    rms,
    squared_change,
)
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.thumbnails import Thumbnails
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.layout import Layout
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import number

_COPIED_VALUES = 2**22  # The most values of a tile that are copied at a time.


@dataclass(frozen=True)
class Seams:
    """Tiled against whole: one group's outputs, and each norm's RMS change over the tensor."""

    thumbnails: Thumbnails
    cuts: list[list[slice]]
    whole: Array
    tiled: Array
    distances: dict[str, float]
    per_axis: int  # How many tiles were asked for.

    @property
    def sentence(self) -> str:
        counts = " × ".join(str(len(axis)) for axis in self.cuts)
        distance = self.distances["instance"]
        if math.isnan(distance):
            return "Every group holds a NaN or an infinity, so every output is NaN."
        return (
            f"Cut into {counts} tiles, each with statistics of its own, instance norm's output "
            f"changes by {number(distance, 2)} RMS over the whole tensor."
        )

    @property
    def shortfall(self) -> str:
        if all(len(axis) == self.per_axis for axis in self.cuts):
            return ""
        return (
            f"{self.per_axis} tiles along an axis take a length of {2 * self.per_axis}, since a "
            "tile gets at least 2 values. Shorter axes have fewer tiles."
        )


def cut(layout: Layout, per_axis: int) -> list[list[slice]]:
    """Each spatial axis in up to `per_axis` near-equal parts, of at least two values each."""
    if max(layout.spatial) < 4:
        raise NotApplicable(
            "A tile needs at least 2 values to have a spread, so cutting takes a spatial axis of "
            f"4 or more, but the longest here is {max(layout.spatial)}. Make one longer."
        )
    counts = (max(1, min(per_axis, size // 2)) for size in layout.spatial)
    return [
        [slice(size * i // n, size * (i + 1) // n) for i in range(n)]
        for size, n in zip(layout.spatial, counts, strict=True)
    ]


def seams(case: Case, norms: tuple[Norm, ...], thumbnails: Thumbnails, per_axis: int) -> Seams:
    """Normalize in tiles, as sliding-window inference does. `thumbnails` draws one group."""
    cuts, (group,) = cut(case.layout, per_axis), thumbnails.groups
    sample, channel = divmod(group, case.layout.channels)
    where = slice(sample, sample + 1), slice(channel, channel + 1)
    x, index = thumbnails.before, np.unravel_index(thumbnails.places, case.layout.spatial)
    tiled = np.empty_like(x)
    for tile, stats in _group_tiles(case, group, per_axis):
        axes = zip(tile, index, strict=True)
        inside = np.all([(part.start <= i) & (i < part.stop) for part, i in axes], axis=0)
        tiled[inside] = lines_of(case, stats, where)(x[inside], 0)
    whole = norm_lines(case, INSTANCE, where)(thumbnails.before, 0)
    found = _tiling_distances(case, norms, per_axis)
    distances = {norm.name: distance for norm, distance in zip(norms, found, strict=True)}
    return Seams(thumbnails, cuts, whole, tiled, distances, per_axis)


@remembered
def _group_tiles(case: Case, group: int, per_axis: int) -> list[tuple[tuple[slice, ...], Stats]]:
    return list(_tile_stats(case.rows(case.x)[group : group + 1], case.layout, per_axis))


@remembered
@np.errstate(all="ignore")
def _tiling_distances(case: Case, norms: tuple[Norm, ...], per_axis: int) -> list[float]:
    layout = case.layout
    whole = {norm: norm_lines(case, norm) for norm in norms}
    squares = {norm: np.zeros((layout.samples, layout.channels)) for norm in norms}
    for tile, stats in _tile_stats(case.rows(case.x), layout, per_axis):
        own = Stats(*(part.reshape(layout.samples, -1) for part in stats))
        share = math.prod(part.stop - part.start for part in tile) / layout.group_size
        for norm, total in squares.items():
            total += share * squared_change(own, whole[norm], lines_of(case, merged(own, norm)))
    return [rms(squares[norm]) for norm in norms]


def _tile_stats(
    rows: Tensor, layout: Layout, per_axis: int
) -> Iterator[tuple[tuple[slice, ...], Stats]]:
    """Each tile's statistics in each row. The kernel copies a tile, so rows go a few at a time."""
    for tile in itertools.product(*cut(layout, per_axis)):
        values = rows.reshape(-1, *layout.spatial)[:, *tile]
        parts = values.split(max(1, _COPIED_VALUES // values[0].numel()))
        moments = [kernel_for(part).moments(part, len(part)) for part in parts]
        yield tile, Stats(*(np.concatenate([as_floats(m[i]) for m in moments]) for i in (0, 1)))

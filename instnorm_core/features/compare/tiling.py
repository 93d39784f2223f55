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

_COPIED_VALUES = 2**22


@dataclass(frozen=True)
class Seams:
    """Tiled against whole: one instance's outputs, and each norm's RMS change over the tensor."""

    thumbnails: Thumbnails
    cuts: list[list[slice]]
    whole: Array
    tiled: Array
    distances: dict[str, float]

    @property
    def sentence(self) -> str:
        pieces = " × ".join(str(len(axis)) for axis in self.cuts)
        distance = self.distances["instance"]
        if math.isnan(distance):
            return "A NaN or an infinity spoils every group."
        return (
            f"Cut into {pieces} tiles, each with statistics of its own, instance norm's output "
            f"changes by {number(distance, 2)} RMS over the whole tensor."
        )


def cut(layout: Layout, pieces: int) -> list[list[slice]]:
    """Each spatial axis in up to `pieces` near-equal parts, of at least two values each."""
    if max(layout.spatial) < 4:
        raise NotApplicable(
            "A tile needs at least 2 values to have a spread, so cutting takes a spatial axis of "
            f"4 or more, but the longest here is {max(layout.spatial)}. Make one longer."
        )
    counts = (max(1, min(pieces, size // 2)) for size in layout.spatial)
    return [
        [slice(size * i // n, size * (i + 1) // n) for i in range(n)]
        for size, n in zip(layout.spatial, counts, strict=True)
    ]


def seams(case: Case, norms: tuple[Norm, ...], thumbnails: Thumbnails, pieces: int) -> Seams:
    """Normalize in tiles, as sliding-window inference does. `thumbnails` draws one instance."""
    cuts, (group,) = cut(case.layout, pieces), thumbnails.window.groups
    sample, channel = divmod(group, case.layout.channels)
    where = slice(sample, sample + 1), slice(channel, channel + 1)
    kept = thumbnails.kept[-case.layout.dims :]
    x = thumbnails.before.reshape([len(axis) for axis in kept])
    tiled = np.empty_like(x)
    for tile, stats in _instance_tiles(case, group, pieces):
        inside = np.ix_(
            *(
                [part.start <= i < part.stop for i in axis]
                for part, axis in zip(tile, kept, strict=True)
            )
        )
        tiled[inside] = lines_of(case, stats, where[1])(x[inside], 0)
    whole = norm_lines(case, INSTANCE, where)(thumbnails.before, 0)
    distances = dict(
        zip((n.name for n in norms), _tiling_distances(case, norms, pieces), strict=True)
    )
    return Seams(thumbnails, cuts, whole, tiled.reshape(whole.shape), distances)


@remembered
def _instance_tiles(case: Case, group: int, pieces: int) -> list[tuple[tuple[slice, ...], Stats]]:
    return list(_tile_stats(case.rows(case.x)[group : group + 1], case.layout, pieces))


@remembered
@np.errstate(all="ignore")
def _tiling_distances(case: Case, norms: tuple[Norm, ...], pieces: int) -> list[float]:
    layout = case.layout
    whole = {norm: norm_lines(case, norm) for norm in norms}
    squares = {norm: np.zeros((layout.samples, layout.channels)) for norm in norms}
    for tile, stats in _tile_stats(case.rows(case.x), layout, pieces):
        own = Stats(*(part.reshape(layout.samples, -1) for part in stats))
        share = math.prod(part.stop - part.start for part in tile) / layout.group_size
        for norm, total in squares.items():
            total += share * squared_change(own, whole[norm], lines_of(case, merged(own, norm)))
    return [rms(squares[norm]) for norm in norms]


def _tile_stats(
    rows: Tensor, layout: Layout, pieces: int
) -> Iterator[tuple[tuple[slice, ...], Stats]]:
    """Each tile's statistics in each row. The kernel copies a tile, so rows go a few at a time."""
    for tile in itertools.product(*cut(layout, pieces)):
        values = rows.reshape(-1, *layout.spatial)[:, *tile]
        parts = values.split(max(1, _COPIED_VALUES // values[0].numel()))
        moments = [kernel_for(part).moments(part, len(part)) for part in parts]
        yield tile, Stats(*(np.concatenate([as_floats(m[i]) for m in moments]) for i in (0, 1)))

"""Small pictures of groups, before and after normalization, that take in every value they cover.

An image shrinks by averaging blocks of values. A signal keeps the minimum and the maximum of each
stretch, because an average would flatten its spikes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from instnorm_core.kernels.chunks import in_threads, row_blocks
from instnorm_core.kernels.compiler import kernel
from instnorm_core.kernels.formats import Array, as_floats, as_tensor, stored, widen
from instnorm_core.measure.planes import Plane, planes, stacked
from instnorm_core.measure.window import Window
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.layout import Layout

_STACKED_VALUES = 100  # A volume this small is drawn whole, one slice below another.


@dataclass(frozen=True)
class Thumbnails:
    """The values of some groups on one plane. The arrays are (groups, height, width).

    `places` has the number of the value in each cell, or of the one in the middle of its block.
    """

    layout: Layout
    groups: tuple[int, ...]
    plane: Plane
    places: Array
    before: Array
    after: Array

    @property
    def window(self) -> Window:
        """The block from the first group to the last, as `window_thumbnails` was given it."""
        (top, left), (bottom, right) = (
            divmod(self.groups[i], self.layout.channels) for i in (0, -1)
        )
        return Window(self.layout, range(top, bottom + 1), range(left, right + 1))

    @property
    def reduced(self) -> bool:
        return self.before.shape[1:] != self.plane.shape

    @property
    def omission(self) -> str:
        """What the thumbnails leave out, or nothing."""
        plane, said = self.plane, []
        if plane.name:
            said.append(f"Pictures show the slice at {plane.name}.")
        elif self.layout.dims == 3:
            said.append("A frame stacks its depth slices from top to bottom.")
        if self.reduced and self.layout.dims == 1:
            stretch = round(2 * plane.across.size / self.before.shape[2])
            said.append(f"Signals keep the minimum and maximum of about every {stretch:,} values.")
        elif self.reduced:
            sizes = *plane.shape, *self.before.shape[1:]
            said.append("Each picture is averaged from {:,} × {:,} to {} × {}.".format(*sizes))
        return " ".join(said)


def thumbnail_plane(slices: Sequence[Plane], layout: Layout) -> Plane:
    """The plane that stands for a whole group, given the group's `planes`."""
    whole = layout.dims == 3 and layout.group_size <= _STACKED_VALUES and not slices[0].down.ends
    return stacked(layout) if whole else slices[0]


def window_thumbnails(case: Case, window: Window, budget: int, value: int = 0) -> Thumbnails:
    """At most `budget` cells for the groups of `window`. Volumes are sliced through `value`."""
    plane = thumbnail_plane(planes(case.layout, value), case.layout)
    room = budget // len(window.groups)
    if case.layout.dims == 1:
        room //= 8  # A signal has one row, and more columns than this would not show.
    height = min(plane.down.size, max(math.isqrt(room), room // plane.across.size))
    return thumbnails(case, tuple(window.groups), plane, height, room // height)


@remembered
def thumbnails(
    case: Case, groups: tuple[int, ...], plane: Plane, height: int, width: int
) -> Thumbnails:
    """The `groups` of `case` on `plane`, in at most `height` × `width` cells each."""
    height, width = min(height, plane.down.size), min(width, plane.across.size)
    chosen = np.array(groups)
    if case.layout.dims == 1 and width < plane.across.size:
        # Within a group y is a straight line of x, so both have their extremes in the same places.
        found = extreme_places(case.rows(case.x), chosen, max(1, width // 2))
        # A NaN or an infinity takes the place of one extreme, so that it is never missed.
        found[..., 0] = np.where(found[..., 2] < 0, found[..., 0], found[..., 2])
        places = np.sort(found[..., :2]).reshape(len(groups), 1, -1)
    else:
        rows, columns = (
            (2 * np.arange(cells) + 1) * size // (2 * cells)
            for cells, size in zip((height, width), plane.shape, strict=True)
        )
        places = np.broadcast_to(plane.values(rows, columns), (len(groups), height, width))

    def shown(tensor: Tensor) -> Array:
        if case.layout.dims > 1 and (height, width) != plane.shape:
            return _averaged(case.rows(tensor), chosen, plane, height, width)
        values, at = _on_host(case.rows(tensor), chosen)
        return as_floats(as_tensor(values[at[:, None, None], places], tensor.dtype))

    return Thumbnails(case.layout, groups, plane, places, shown(case.x), shown(case.y))


def extreme_places(rows: Tensor, groups: Array, stretches: int) -> Array:
    """Cut each of `groups` of `rows` into equal `stretches`, and find three places in each.

    They are those of its smallest and its largest finite value, and of its first other value. The
    result is (groups, stretches, 3). Where every value is finite, the third place is -1.
    """
    values, groups = _on_host(rows, groups)
    found = np.empty((len(groups), stretches, 3), np.int64)
    blocks = row_blocks(len(groups), rows.shape[1])
    in_threads(lambda block: _find_extremes(values, groups[block], found[block]), blocks)
    return found


def _on_host(rows: Tensor, groups: Array) -> tuple[Array, Array]:
    """The run of `rows` that holds `groups`, and their places in it. A GPU sends only that run."""
    first = groups.min()
    return stored(rows[first : groups.max() + 1]), groups - first


def _averaged(rows: Tensor, groups: Array, plane: Plane, height: int, width: int) -> Array:
    values, groups = _on_host(rows, groups)
    means = np.empty((len(groups), height, width))
    steps = plane.first, *plane.shape, plane.down.stride, plane.across.stride
    blocks = row_blocks(len(groups), math.prod(plane.shape))
    in_threads(lambda block: _average(values, groups[block], steps, means[block]), blocks)
    return means


@kernel
def _average(x: Array, groups: Array, steps: tuple[int, ...], means: Array) -> None:
    first, rows, columns, down, across = steps
    _, height, width = means.shape
    edges = np.arange(width + 1) * columns // width
    column_means = np.empty(columns)
    for g, group in enumerate(groups):
        for i in range(height):
            top, bottom = i * rows // height, (i + 1) * rows // height
            share = 1 / (bottom - top)  # Dividing first keeps sums of huge values in range.
            column_means[:] = 0
            for row in range(top, bottom):
                start = first + row * down
                for j in range(columns):
                    column_means[j] += widen(x[group, np.uint64(start + j * across)]) * share
            for j in range(width):
                mean, share = 0.0, 1 / (edges[j + 1] - edges[j])
                for column in range(edges[j], edges[j + 1]):
                    mean += column_means[np.uint64(column)] * share
                means[g, i, j] = mean


@kernel
def _find_extremes(x: Array, groups: Array, found: Array) -> None:
    length, stretches = x.shape[1], found.shape[1]
    for g, group in enumerate(groups):
        for s in range(stretches):
            start = s * length // stretches
            low, high, at_low, at_high, other = math.inf, -math.inf, start, start, -1
            for i in range(start, (s + 1) * length // stretches):
                value = widen(x[group, np.uint64(i)])
                if low <= value <= high:
                    continue
                if not math.isfinite(value):
                    other = i if other < 0 else other
                    continue
                if value < low:
                    low, at_low = value, i
                if value > high:
                    high, at_high = value, i
            found[g, s, 0], found[g, s, 1], found[g, s, 2] = at_low, at_high, other

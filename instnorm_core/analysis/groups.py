"""Which values share statistics: a window of groups to draw, and maps and a table of them all."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from torch import Tensor

from instnorm_core.case import Case, remembered
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.layout import Layout
from instnorm_core.wording import count, digits_for, number, span

if TYPE_CHECKING:
    from pandas import DataFrame

WINDOW_GROUPS = 24
MAP_CELLS = 4096


class Pick(NamedTuple):
    """A group, and a position among its values in row-major order."""

    sample: int = 0
    channel: int = 0
    value: int = 0

    def group(self, layout: Layout) -> int:
        return self.sample * layout.channels + self.channel

    def index(self, layout: Layout) -> tuple[int, ...]:  # type: ignore[override]
        within = np.unravel_index(self.value, layout.spatial)
        return (self.sample, self.channel, *map(int, within))[not layout.batched :]


def group_name(layout: Layout, group: int) -> str:
    sample, channel = divmod(int(group), layout.channels)
    return f"n={sample}, c={channel}" if layout.batched else f"c={channel}"


@dataclass(frozen=True)
class Window:
    """The block of groups that a picture has room for."""

    layout: Layout
    samples: range
    channels: range

    @classmethod
    def around(cls, layout: Layout, pick: Pick, budget: int = WINDOW_GROUPS) -> "Window":
        """The page that holds the pick. Pages are fixed, so a pick within one moves nothing."""
        width = min(layout.channels, budget, 8 if layout.samples <= 3 else 6)
        height = min(layout.samples, budget // width, 6)
        top = min(pick.sample - pick.sample % height, layout.samples - height)
        left = min(pick.channel - pick.channel % width, layout.channels - width)
        return cls(layout, range(top, top + height), range(left, left + width))

    @property
    def groups(self) -> list[int]:
        return [n * self.layout.channels + c for n in self.samples for c in self.channels]

    @property
    def omission(self) -> str:
        shown, total = len(self.groups), self.layout.groups
        return (
            f"Showing {shown} of {total:,} groups, around the picked one." if shown < total else ""
        )


@dataclass(frozen=True)
class Tiles:
    """A window's values before and after, each (rows, columns, depth, height, width).

    `kept` lists the indices shown along depth, height and width.
    """

    window: Window
    kept: tuple[range, range, range]
    before: Array
    after: Array

    @property
    def omission(self) -> str:
        layout = self.window.layout
        shown = [len(kept) for kept in self.kept][-layout.dims :]
        if math.prod(shown) == layout.group_size:
            return ""
        drawn, whole = (" × ".join(f"{n:,}" for n in sizes) for sizes in (shown, layout.spatial))
        return f"Each group is drawn from {drawn} evenly spaced values of its {whole}."


@remembered
def tiles(case: Case, window: Window, budget: int) -> Tiles:
    """At most about `budget` real values from the window, at even steps along each axis."""
    layout = case.layout
    sizes = (1, 1, *layout.spatial)[-3:]
    room = budget // len(window.groups)
    slices = min(sizes[0], 4)
    side = math.isqrt(room // slices)
    height = min(sizes[1], max(side, room // slices // sizes[2]), 128)
    width = min(sizes[2], room // slices // height, room // 8 if layout.dims == 1 else 256)
    d, h, w = (
        range(0, size, -(-size // most))
        for size, most in zip(sizes, (slices, height, width), strict=True)
    )
    where = tuple(
        slice(r.start, r.stop, r.step) for r in (window.samples, window.channels, d, h, w)
    )

    def shown(tensor: Tensor) -> Array:
        return as_floats(tensor.reshape(layout.samples, layout.channels, *sizes)[where])

    return Tiles(window, (d, h, w), shown(case.x), shown(case.y))


@dataclass(frozen=True)
class GroupMap:
    """A number for every group. A cell stands for a `block` of groups when there are too many."""

    layout: Layout
    cells: Array
    block: tuple[int, int]
    summary: str

    @classmethod
    def of(cls, layout: Layout, values: Array, *, worst: bool = False) -> "GroupMap":
        """Blocks show their average or, with `worst`, their largest value."""
        cells = values.reshape(layout.samples, layout.channels)
        rows = min(layout.samples, 64)
        block = -(-layout.samples // rows), -(-layout.channels // min(256, MAP_CELLS // rows))
        with np.errstate(all="ignore"):
            for axis in (1, 0):
                starts = np.arange(0, cells.shape[axis], block[axis])
                sizes = np.expand_dims(np.diff(starts, append=cells.shape[axis]), 1 - axis)
                cells = (np.maximum if worst else np.add).reduceat(cells, starts, axis)
                cells = cells if worst else cells / sizes
        return cls(layout, cells, block, "largest" if worst else "average")

    @property
    def omission(self) -> str:
        if self.block == (1, 1):
            return ""
        return "Each cell shows the {} of {:,} × {:,} groups.".format(self.summary, *self.block)


@dataclass(frozen=True)
class Overview:
    mean: GroupMap
    std: GroupMap
    sentence: str


def beyond_range(case: Case) -> str:
    """A sentence, with a space before it, where float64 input has a variance that it can't hold."""
    if not (groups := int(np.isinf(case.stats.var).sum())):
        return ""
    return (
        f" The variance of {count(groups, 'group')} is beyond float64's range, so charts that use "
        "it leave them out. The output is still right."
    )


@remembered
def overview(case: Case) -> Overview:
    mean, std = case.stats.mean, np.sqrt(case.stats.var)
    spoiled = int(np.isnan(std).sum())
    sentence = ""
    if spoiled < len(std):
        means, stds = (values[~np.isnan(std)] if spoiled else values for values in (mean, std))
        sentence = (
            f"Means run from {span(means.min(), means.max())}, "
            f"and standard deviations from {span(stds.min(), stds.max())}."
        )
        if len(means) == 1:
            digits = digits_for(means[0], stds[0])
            sentence = f"The mean is {number(means[0], digits)}, and σ is {number(stds[0])}."
    sentence += beyond_range(case)
    if spoiled:
        sentence += f" A NaN or an infinity spoils {count(spoiled, 'group')}, left blank."
    return Overview(GroupMap.of(case.layout, mean), GroupMap.of(case.layout, std), sentence.strip())


@remembered
def table(case: Case) -> "DataFrame":
    """A row for every group."""
    from pandas import DataFrame  # Slow to import, and no first screen needs it.

    sample, channel = np.divmod(np.arange(case.layout.groups, dtype=np.int32), case.layout.channels)
    columns = {
        "n": sample,
        "c": channel,
        "mean": case.stats.mean,
        "var": case.stats.var,
        "std": np.sqrt(case.stats.var),
        "mean after": case.output_stats.mean,
        "std after": np.sqrt(case.output_stats.var),
    }
    return DataFrame(columns, copy=False)

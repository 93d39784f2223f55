"""One number for each group, reduced to a map of bounded size."""

from dataclasses import dataclass

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout

MAP_CELLS = 2048  # More cells than this would be under 6 pixels wide on a laptop.
_MOST_ROWS, _MOST_COLUMNS = 32, 256


@dataclass(frozen=True)
class GroupMap:
    """A number for every group. When there are too many, one group stands for each `block`.

    `groups` says which group each of the `cells` shows.
    """

    layout: Layout
    cells: Array
    groups: Array
    block: tuple[int, int]
    summary: str

    @classmethod
    def of(cls, layout: Layout, values: Array, *, worst: bool = False) -> "GroupMap":
        """A block shows its most extreme value or, with `worst`, its largest. NaN comes first."""
        samples, channels, values = layout.samples, layout.channels, values.ravel()
        tall = -(-samples // _MOST_ROWS)
        rows = -(-samples // tall)
        wide = -(-channels // min(_MOST_COLUMNS, MAP_CELLS // rows))
        columns = -(-channels // wide)
        scores = np.full((rows * tall, columns * wide), -np.inf)
        scores[:samples, :channels] = (values if worst else _extremity(values)).reshape(samples, -1)
        blocks = scores.reshape(rows, tall, columns, wide).swapaxes(1, 2).reshape(rows, columns, -1)
        down, across = np.divmod(blocks.argmax(axis=2), wide)
        top, left = np.indices((rows, columns))
        groups = (top * tall + down) * channels + left * wide + across
        summary = "largest" if worst else "most extreme"
        return cls(layout, values[groups], groups, (tall, wide), summary)

    @property
    def omission(self) -> str:
        if self.block == (1, 1):
            return ""
        return "Each cell shows the {} of {:,} × {:,} groups.".format(self.summary, *self.block)


@np.errstate(all="ignore")
def _extremity(values: Array) -> Array:
    """The distance from the median, scaled so that the smallest and largest value score 1."""
    finite = np.isfinite(values)
    offsets = values / 2 - (np.median(values[finite] / 2) if finite.any() else 0)
    below, above = offsets.min(where=finite, initial=0), offsets.max(where=finite, initial=0)
    return np.where(offsets == 0, 0, offsets / np.where(offsets < 0, below, above))

"""One number for each group, reduced to a map of bounded size."""

from dataclasses import dataclass

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout

MAP_CELLS = 4096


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

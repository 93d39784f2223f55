"""How a group's values lie in a picture: a signal, an image, or a slice through a volume."""

from typing import NamedTuple

import numpy as np

from instnorm_core.data.files import Geometry
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import SPATIAL_AXES, Layout

_BODY_AXES = ("LR", "PA", "IS")  # Left to right, posterior to anterior, inferior to superior.
_BODY_SLICES = ("sagittal", "coronal", "axial")  # Each cuts the axis in the same place above.


class Side(NamedTuple):
    """The rows or the columns of a picture. A negative stride runs against the stored order."""

    size: int
    stride: int
    spacing: float = 1.0
    ends: str = ""  # The sides of the body at which it starts and ends, such as "LR".


class Plane(NamedTuple):
    """Row i and column j show a group's value number first + i * down.stride + j * across.stride.

    A slice of a volume also has a name, such as "D = 5", and the spatial axis that it cuts.
    """

    first: int
    down: Side
    across: Side
    name: str = ""
    axis: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.down.size, self.across.size

    @property
    def aspect(self) -> float:
        """The true height over the true width."""
        return self.down.size * self.down.spacing / (self.across.size * self.across.spacing)

    def values(self, rows: Array, columns: Array) -> Array:
        """The number of the value at each of `rows` and `columns`, as a matrix."""
        return self.first + np.add.outer(rows * self.down.stride, columns * self.across.stride)  # type: ignore[no-any-return]

    def place(self, value: int) -> tuple[int, int]:
        """The row and the column that show a value of this plane."""
        row, column = (
            abs(value // abs(stride) % size - self.first // abs(stride) % size)
            for size, stride, *_ in (self.down, self.across)
        )
        return row, column


def planes(layout: Layout, value: int = 0, geometry: Geometry | None = None) -> list[Plane]:
    """A group's one plane or, for a volume, the three orthogonal slices through `value`.

    With a `geometry` they are upright: the head is at the top, and the body's left on the left.
    """
    if layout.dims == 1:
        return [stacked(layout)]
    index = [int(i) for i in np.unravel_index(value, layout.spatial)]
    strides = [int(np.prod(layout.spatial[axis + 1 :])) for axis in range(layout.dims)]
    spacings = geometry.voxel_sizes if geometry else (1.0,) * layout.dims
    directions = geometry.directions if geometry else ""
    body = [next(i for i, ends in enumerate(_BODY_AXES) if to in ends) for to in directions]

    def side(axis: int, *, downwards: bool) -> Side:
        ends = _BODY_AXES[body[axis]][:: -1 if downwards else 1] if body else ""
        sign = -1 if body and directions[axis] == ends[0] else 1
        return Side(layout.spatial[axis], sign * strides[axis], spacings[axis], ends)

    def plane(down: int, across: int, cut: int | None = None) -> Plane:
        sides = side(down, downwards=True), side(across, downwards=False)
        first = sum((size - 1) * -stride for size, stride, *_ in sides if stride < 0)
        if cut is None:
            return Plane(first, *sides)
        name = f"{SPATIAL_AXES[3][cut]} = {index[cut]}" + (
            f" ({_BODY_SLICES[body[cut]]})" if body else ""
        )
        return Plane(first + index[cut] * strides[cut], *sides, name, cut)

    # Of two axes, the one that comes first here runs down the picture.
    order = sorted(range(layout.dims), key=lambda axis: -body[axis] if body else axis)
    if layout.dims == 2:
        return [plane(order[0], order[1])]
    a, b, c = order
    return [plane(b, c, a), plane(a, c, b), plane(a, b, c)]


def stacked(layout: Layout) -> Plane:
    """All of a group's values in their stored order, with a volume's slices one below another."""
    width = layout.spatial[-1]
    return Plane(0, Side(layout.group_size // width, width), Side(width, 1))

"""A small picture of each group in a window, before and after normalization."""

import math
from dataclasses import dataclass

from torch import Tensor

from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.window import Window
from instnorm_core.norm.case import Case, remembered


@dataclass(frozen=True)
class Thumbnails:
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
def thumbnails(case: Case, window: Window, budget: int) -> Thumbnails:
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

    return Thumbnails(window, (d, h, w), shown(case.x), shown(case.y))

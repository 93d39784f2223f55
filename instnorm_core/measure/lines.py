"""Within a group, normalization is a straight line from x to y."""

from typing import NamedTuple

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.norm.normalization import Stats


class Lines(NamedTuple):
    """A straight line for each group: (x - shift) * scale + offset."""

    shift: Array
    scale: Array
    offset: Array

    @classmethod
    def identity(cls, groups: int = 1) -> "Lines":
        return cls(np.zeros(groups), np.ones(groups), np.zeros(groups))

    @classmethod
    @np.errstate(all="ignore")
    def normalizing(
        cls, stats: Stats, eps: float, weight: Array | float = 1.0, bias: Array | float = 0.0
    ) -> "Lines":
        """The lines that take x to y under these statistics."""
        padded = stats.var + eps
        scale = np.where(padded == 0, 0, weight / np.sqrt(padded))
        scale[np.isinf(padded)] = np.nan  # An overflow would pass for outputs of 0.
        return cls(stats.mean, scale, np.broadcast_to(bias, scale.shape))

    def __call__(self, x: Array, group: Array | int) -> Array:
        with np.errstate(all="ignore"):
            return (x - self.shift[group]) * self.scale[group] + self.offset[group]  # type: ignore[no-any-return]

"""Choosing some of many values, where all of them would be too many to draw or to try."""

import numpy as np

from instnorm_core.kernels.formats import Array


def evenly_spaced(size: int, most: int) -> Array:
    """Up to `most` indices below `size`, from the first to the last."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)

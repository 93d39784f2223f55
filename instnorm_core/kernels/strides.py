"""Getting a CPU tensor's values into row-major order."""

from itertools import product
from math import prod

import numpy as np
from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES, in_threads
from instnorm_core.kernels.compiler import kernel
from instnorm_core.kernels.formats import Array, as_tensor, stored
from instnorm_core.kernels.outputs import allocate

_BLOCK_VALUES = 8192  # What the first-level cache holds.
_SIDE = 16  # A cache line of float32. A narrower block would use only part of each line.


def contiguous(x: Tensor) -> Tensor:
    """`x.contiguous()`, but several times faster where the channels move to or from the last axis.

    Either way, each sample of a large CPU tensor is a matrix to transpose.
    """
    if x.is_contiguous():
        return x
    if x.is_cpu and x.ndim > 2 and x.numel() > CHUNK_VALUES:
        for moved, split in ((x.movedim(1, -1), -1), (x.movedim(-1, 1), 2)):
            if moved.is_contiguous():
                source = stored(moved).reshape(len(x), -1, prod(moved.shape[split:]))
                return as_tensor(_transposed(source).reshape(x.shape), x.dtype)
    return x.contiguous()


def _transposed(source: Array) -> Array:
    samples, height, width = source.shape
    target = allocate((samples, width, height), source.dtype)
    columns = min(width, max(_BLOCK_VALUES // _SIDE, CHUNK_VALUES // height))
    rows = min(height, CHUNK_VALUES // columns)
    count = CHUNK_VALUES // (rows * columns)
    corners = product(range(0, samples, count), range(0, height, rows), range(0, width, columns))
    in_threads(lambda at: _transpose(source, target, at, (count, rows, columns)), list(corners))
    return target


@kernel
def _transpose(source: Array, target: Array, at: tuple[int, ...], size: tuple[int, ...]) -> None:
    """Transpose the box with corner `at`, in blocks that fit the first-level cache."""
    bottom, right = min(at[1] + size[1], source.shape[1]), min(at[2] + size[2], source.shape[2])
    height = max(_SIDE, _BLOCK_VALUES // size[2])
    for sample in range(at[0], min(at[0] + size[0], len(source))):
        for top in range(at[1], bottom, height):
            for column in range(at[2], right):
                for i in range(min(height, bottom - top)):
                    row = np.uint64(top + i)
                    target[sample, column, row] = source[sample, row, column]

"""A straight line through y against x in every group, and y's distance from given lines.

Both tensors come as (samples, channels, values) views with any strides, on any device.
These are the only passes over every value.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES, in_threads
from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.tolerance import distance, outside

_INTERLEAVED = 32  # Channels that a block takes together, so that it uses whole cache lines.


class Fits(NamedTuple):
    """y ≈ level + slope * (x - mean), as (samples, channels) arrays."""

    mean: Array
    var: Array
    reach: Array  # The largest |x - mean|.
    level: Array
    slope: Array  # 0 where x is constant.
    scatter: Array  # The largest distance of y from the line.
    rms: Array  # The root mean square of those distances.
    distinct: Array  # How many different values x has, up to 3.


def fit(x: Tensor, y: Tensor, cast: torch.dtype | None = None) -> Fits:
    """Least squares in each group, after rounding x to `cast`."""
    parts, sizes = _in_blocks(x, y, cast, len(Fits._fields), lambda a, b, _: _fit(a, b))
    piece = Fits(*parts)
    if len(sizes) == 1:
        return Fits(*parts[:, 0])
    share = (sizes / sizes.sum())[:, None, None]
    mean = piece.mean[0] + (share * (piece.mean - piece.mean[0])).sum(axis=0)
    level = piece.level[0] + (share * (piece.level - piece.level[0])).sum(axis=0)
    dx, dy = piece.mean - mean, piece.level - level
    var = (share * (piece.var + dx * dx)).sum(axis=0)
    slope = np.where(var > 0, (share * (piece.slope * piece.var + dx * dy)).sum(axis=0) / var, 0)
    shift, tilt = abs(dy - slope * dx), abs(piece.slope - slope)
    return Fits(
        mean,
        var,
        (abs(dx) + piece.reach).max(axis=0),
        level,
        slope,
        (piece.scatter + shift + tilt * piece.reach).max(axis=0),
        np.sqrt((share * (piece.rms**2 + shift**2 + tilt**2 * piece.var)).sum(axis=0)),
        piece.distinct.max(axis=0),
    )


def errors(
    x: Tensor, y: Tensor, formula: Array, rtol: float, atol: float, cast: torch.dtype | None = None
) -> tuple[Array, int]:
    """Each group's largest error, and how many values are outside the tolerances.

    A group's `formula` is (unit, mean, rest, scale, bias), and what it expects of y is
    ((x * unit - mean) - rest) * scale + bias. Two NaNs are equal; one alone is infinitely far off.
    """

    def compare(a: Array, b: Array, groups: tuple[slice, slice]) -> Array:
        return _errors(a, b, np.ascontiguousarray(formula[groups]).reshape(len(a), -1), rtol, atol)

    (largest, beyond), _ = _in_blocks(x, y, cast, 2, compare)
    return largest.max(axis=0), int(beyond.sum())


def _in_blocks(
    x: Tensor,
    y: Tensor,
    cast: torch.dtype | None,
    fields: int,
    work: Callable[[Array, Array, tuple[slice, slice]], Array],
) -> tuple[Array, Array]:
    """What `work` finds, as (fields, pieces, samples, channels), and the size of each piece."""
    samples, channels, size = x.shape
    together = 1 if x.stride(2) == y.stride(2) == 1 else min(channels, _INTERLEAVED)
    room = CHUNK_VALUES if together == 1 else CHUNK_VALUES // 4
    width = min(size, room // together)
    across = min(channels, room // width)
    down = room // (width * across) if across == channels else 1
    lefts = range(0, size, width)
    found = np.empty((fields, len(lefts), samples, channels))
    wide = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32

    def rows(block: Tensor) -> Array:
        values = block.cpu().to(wide).numpy()
        if block.stride(2) > _INTERLEAVED:  # Gathered first, it is transposed within the cache.
            values = values.copy("K")
        return np.ascontiguousarray(values).reshape(-1, block.shape[2])

    def run(corner: tuple[int, int, int]) -> None:
        n, left, c = corner
        groups = slice(n, n + down), slice(c, c + across)
        a, b = (tensor[*groups, left : left + width] for tensor in (x, y))
        result = work(rows(a.to(cast or a.dtype)), rows(b), groups)
        found[:, left // width, *groups] = result.reshape(fields, *a.shape[:2])

    in_threads(run, list(product(range(0, samples, down), lefts, range(0, channels, across))))
    return found, np.diff([*lefts, size])


@kernel
def _fit(x: Array, y: Array) -> Array:
    found, size = np.empty((8, len(x))), x.shape[1]
    for row in range(len(x)):
        x0, y0 = np.float64(x[row, 0]), np.float64(y[row, 0])
        dx, dy, dxx, dxy = _sums(x, y, row, x0, y0)
        dx, dy = dx / size, dy / size
        var = max(dxx / size - dx * dx, 0.0)
        slope = (dxy / size - dx * dy) / var if var > 0 else 0.0
        reach, scatter, squares = _distances(x, y, row, x0 + dx, y0 + dy, slope)
        found[0, row], found[1, row], found[2, row] = x0 + dx, var, reach
        found[3, row], found[4, row], found[5, row] = y0 + dy, slope, scatter
        found[6, row], found[7, row] = math.sqrt(squares / size), _distinct(x, row)
    return found


@summation
def _sums(x: Array, y: Array, row: int, x0: float, y0: float) -> tuple[float, float, float, float]:
    dx = dy = dxx = dxy = 0.0
    for i in range(x.shape[1]):
        a, b = _minus(x[row, i], x0), _minus(y[row, i], y0)
        dx, dy, dxx, dxy = dx + a, dy + b, dxx + a * a, dxy + a * b
    return dx, dy, dxx, dxy


@summation
def _distances(
    x: Array, y: Array, row: int, mean: float, level: float, slope: float
) -> tuple[float, float, float]:
    reach, scatter, squares = 0, 0, 0.0
    for i in range(x.shape[1]):
        centred = _minus(x[row, i], mean)
        residual = _minus(y[row, i], level) - slope * centred
        reach, scatter = max(reach, _rank(centred)), max(scatter, _rank(residual))
        squares += residual * residual
    return _ranked(reach), _ranked(scatter), squares


@inline
def _distinct(x: Array, row: int) -> int:
    first = second = x[row, 0]
    for i in range(x.shape[1]):
        if x[row, i] != first and x[row, i] != second:
            if first != second:
                return 3
            second = x[row, i]
    return 1 if first == second else 2


@kernel
def _errors(x: Array, y: Array, formula: Array, rtol: float, atol: float) -> Array:
    found = np.empty((2, len(x)))
    for row in range(len(x)):
        unit, mean, rest = formula[row, 0], formula[row, 1], formula[row, 2]
        scale, bias = formula[row, 3], formula[row, 4]
        largest = beyond = 0
        for i in range(x.shape[1]):
            expected, got = ((x[row, i] * unit - mean) - rest) * scale + bias, y[row, i]
            error = distance(got, expected)
            largest = max(largest, _rank(error))
            beyond += outside(error, expected, rtol, atol)
        found[0, row], found[1, row] = _ranked(largest), beyond
    return found


@inline
def _minus(value: float, origin: float) -> float:
    """A step of its own, so that a summation can't reorder it."""
    return value - origin


@inline
def _rank(value: float) -> int:
    """Floats from 0 up order as their bits do, and a maximum of integers vectorizes."""
    return np.float64(abs(value)).view(np.int64)  # type: ignore[return-value]


@inline
def _ranked(bits: int) -> float:
    return np.int64(bits).view(np.float64)

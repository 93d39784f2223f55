"""A straight line through y against x in every group, and y's distance from given lines.

Both tensors come as (samples, channels, values) views with any strides, on any device.
These are the only passes over every value.
"""

import math
from collections.abc import Callable
from itertools import product
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES, in_threads
from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, stored
from instnorm_core.measure.tolerance import distance, outside

Block = tuple[slice, slice, slice]

_INTERLEAVED = 32  # Channels that a block takes together, so that it uses whole cache lines.


class Fits(NamedTuple):
    """y ≈ level + slope * (x - mean), as (samples, channels) arrays."""

    mean: Array
    var: Array
    reach: Array  # The largest |x - mean|.
    peak: Array  # The largest |x|.
    level: Array
    slope: Array  # 0 where x is constant.
    scatter: Array  # The largest distance of y from the line.
    rms: Array  # The root mean square of those distances.
    distinct: Array  # How many different values x has, up to 3.
    repeats: Array  # The share of x's values that equal the one before.


class Distances(NamedTuple):
    """How far y is from given lines. All but the last are (samples, channels) arrays."""

    largest: Array
    outside: Array  # How many values are outside the tolerances.
    wrong: Array  # How many of those are also further off than their group's allowance.
    nans: Array
    infinities: Array
    by_position: Array  # The largest distance of a wrong value at each position, or else 0.


def fit(x: Tensor, y: Tensor) -> Fits:
    """Least squares in each group."""
    parts, sizes = _in_blocks(x, y, len(Fits._fields), lambda a, b, _: _fit(a, b))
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
        piece.peak.max(axis=0),
        level,
        slope,
        (piece.scatter + shift + tilt * piece.reach).max(axis=0),
        np.sqrt((share * (piece.rms**2 + shift**2 + tilt**2 * piece.var)).sum(axis=0)),
        piece.distinct.max(axis=0),
        (share * piece.repeats).sum(axis=0),
    )


def line(mean: Array | float, slope: Array | float, level: Array | float) -> Array:
    """y = level + slope * (x - mean), in the form that `distances` takes."""
    return np.stack(np.broadcast_arrays(1.0, mean, 0.0, slope, level), axis=-1)


def distances(
    x: Tensor, y: Tensor, lines: Array, tolerances: tuple[float, float], allowance: Array | float
) -> Distances:
    """Compare every value of y with its group's line.

    A line is (unit, mean, rest, scale, bias), and what it expects of y is
    ((x * unit - mean) - rest) * scale + bias. Two NaNs are equal; one alone is infinitely far off.
    """
    table = np.empty((*x.shape[:2], 6))
    table[..., :5], table[..., 5] = lines, allowance
    by_position, lock = np.zeros(x.shape[2]), Lock()

    def compare(a: Array, b: Array, block: Block) -> Array:
        rows = np.ascontiguousarray(table[block[:2]]).reshape(len(a), -1)
        found, worst = _compare(a, b, rows, *tolerances)
        with lock:
            np.maximum(by_position[block[2]], worst, out=by_position[block[2]])
        return found

    (largest, *counts), _ = _in_blocks(x, y, 5, compare)
    outside, wrong, nans, infinities = (part.sum(axis=0) for part in counts)
    return Distances(largest.max(axis=0), outside, wrong, nans, infinities, by_position)


def _in_blocks(
    x: Tensor, y: Tensor, fields: int, work: Callable[[Array, Array, Block], Array]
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
        values = stored(block.cpu().to(wide))
        if block.stride(2) > _INTERLEAVED:  # Gathered first, it is transposed within the cache.
            values = values.copy("K")
        return np.ascontiguousarray(values).reshape(-1, block.shape[2])

    def run(corner: tuple[int, int, int]) -> None:
        n, left, c = corner
        block = slice(n, n + down), slice(c, c + across), slice(left, left + width)
        part = found[:, left // width, *block[:2]]
        part[:] = work(rows(x[block]), rows(y[block]), block).reshape(part.shape)

    in_threads(run, list(product(range(0, samples, down), lefts, range(0, channels, across))))
    return found, np.diff([*lefts, size])


@kernel
def _fit(x: Array, y: Array) -> Array:
    found, size = np.empty((10, len(x))), x.shape[1]
    for row in range(len(x)):
        x0, y0 = np.float64(x[row, 0]), np.float64(y[row, 0])
        dx, dy, dxx, dxy = _sums(x, y, row, x0, y0)
        dx, dy = dx / size, dy / size
        var = max(dxx / size - dx * dx, 0.0)
        slope = (dxy / size - dx * dy) / var if var > 0 else 0.0
        reach, peak, scatter, squares = _residuals(x, y, row, x0 + dx, y0 + dy, slope)
        found[0, row], found[1, row], found[2, row], found[3, row] = x0 + dx, var, reach, peak
        found[4, row], found[5, row], found[6, row] = y0 + dy, slope, scatter
        found[7, row], found[8, row] = math.sqrt(squares / size), _distinct(x, row)
        found[9, row] = _repeats(x, row) / size
    return found


@summation
def _sums(x: Array, y: Array, row: int, x0: float, y0: float) -> tuple[float, float, float, float]:
    dx = dy = dxx = dxy = 0.0
    for i in range(x.shape[1]):
        a, b = _minus(x[row, i], x0), _minus(y[row, i], y0)
        dx, dy, dxx, dxy = dx + a, dy + b, dxx + a * a, dxy + a * b
    return dx, dy, dxx, dxy


@summation
def _residuals(
    x: Array, y: Array, row: int, mean: float, level: float, slope: float
) -> tuple[float, float, float, float]:
    reach, peak, scatter, squares = 0, 0, 0, 0.0
    for i in range(x.shape[1]):
        centred = _minus(x[row, i], mean)
        residual = _minus(y[row, i], level) - slope * centred
        reach, scatter = max(reach, _rank(centred)), max(scatter, _rank(residual))
        peak = max(peak, _rank(x[row, i]))
        squares += residual * residual
    return _ranked(reach), _ranked(peak), _ranked(scatter), squares


@inline
def _distinct(x: Array, row: int) -> int:
    first = second = x[row, 0]
    for i in range(x.shape[1]):
        if x[row, i] != first and x[row, i] != second:
            if first != second:
                return 3
            second = x[row, i]
    return 1 if first == second else 2


@inline
def _repeats(x: Array, row: int) -> int:
    count = 0
    for i in range(x.shape[1] - 1):
        count += x[row, i] == x[row, np.uint64(i + 1)]
    return count


@kernel
def _compare(x: Array, y: Array, table: Array, rtol: float, atol: float) -> tuple[Array, Array]:
    found, by_position = np.empty((5, len(x))), np.zeros(x.shape[1], np.int64)
    for row in range(len(x)):
        unit, mean, rest = table[row, 0], table[row, 1], table[row, 2]
        scale, bias, allowance = table[row, 3], table[row, 4], table[row, 5]
        largest = beyond = wrong = nans = infinities = 0
        for i in range(x.shape[1]):
            expected, got = ((x[row, i] * unit - mean) - rest) * scale + bias, y[row, i]
            error = distance(got, expected)
            is_outside = outside(error, expected, rtol, atol)
            is_wrong = is_outside & (error > allowance)
            largest = max(largest, _rank(error))
            by_position[i] = max(by_position[i], _rank(error) * is_wrong)
            beyond, wrong = beyond + is_outside, wrong + is_wrong
            nans, infinities = nans + (got != got), infinities + (abs(got) == math.inf)
        found[0, row], found[1, row], found[2, row] = _ranked(largest), beyond, wrong
        found[3, row], found[4, row] = nans, infinities
    return found, by_position.view(np.float64)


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

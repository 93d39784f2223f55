"""The CPU kernel: each group is measured and rescaled while it is still in cache.

Arithmetic is float64 (float32 for 16-bit input), rounded once on the way out. A group is described
by four numbers: in units where a value is `x * unit`, its mean is `shift + residual` and its
variance is `var`. Keeping the mean in two parts makes `x - mean` exact at any offset. `unit` is 1,
except for groups whose squares would be out of range.
"""

import math

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import (
    Array,
    as_floats,
    as_tensor,
    narrow,
    stored,
    widen,
    working,
)
from instnorm_core.kernels.strides import allocate, contiguous
from instnorm_core.kernels.tiles import TILE_VALUES, Tile, in_threads, pieces, tiles

_RUN = 2048  # Sums restart this often, so that their rounding doesn't grow with the group.
_BATCH = 64  # Short groups go in batches, which overlaps their square roots and divisions.
_CACHED_VALUES = 2**21  # A group up to this long is still in the last cache when it is read again.
_NO_AFFINE = np.array([[1.0, 0.0]])


def normalize(
    x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """weight * (x - mean) / sqrt(var + eps) + bias, with each group's own statistics."""
    source, target, y = _matrices(x, groups)
    affine = _affine(weight, bias)
    width = source.shape[1]
    if source.size <= TILE_VALUES:
        _normalize(source, target, 0, eps, affine)
    elif width <= TILE_VALUES or (width <= _CACHED_VALUES and groups >= 8):
        in_threads(
            lambda t: _normalize(
                *_apart(source[t.rows], target[t.rows]), t.rows.start, eps, affine
            ),
            tiles(groups, min(width, TILE_VALUES)),
        )
    else:
        _write_rows(source, target, _describe_rows(source, eps), eps, affine)
    return y


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean and biased variance."""
    unit, shift, residual, var = _describe_rows(_matrix(x, groups), 0.0).T
    with np.errstate(all="ignore"):
        return torch.from_numpy((shift + residual) / unit), torch.from_numpy(var / unit / unit)


def rescale(
    x: Tensor, mean: Tensor, var: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`normalize` with a given mean and variance for each group."""
    source, target, y = _matrices(x, len(mean))
    described = np.zeros((len(mean), 4))
    described[:, 0], described[:, 1], described[:, 3] = 1.0, as_floats(mean), as_floats(var)
    _write_rows(source, target, described, eps, _affine(weight, bias))
    return y


def histogram(x: Tensor, shift: Array, scale: Array, offset: Array, bins: int) -> Array:
    """Count floor((x - shift) * scale + offset), whose three parameters have an entry per group.

    The counts are: below 0, each of the bins, from `bins` up, NaN, and infinite.
    """
    source = _matrix(x, len(shift))
    lines = np.column_stack([shift, scale, offset])
    counts = in_threads(
        lambda t: _count(source[t.where], lines[t.rows], bins), tiles(*source.shape)
    )
    return np.array(counts).sum(axis=0)  # type: ignore[no-any-return]


def _matrix(x: Tensor, groups: int) -> Array:
    return stored(contiguous(x)).reshape(groups, -1)


def _matrices(x: Tensor, groups: int) -> tuple[Array, Array, Tensor]:
    """The input as a matrix, an output matrix, and the tensor that shares its memory."""
    values = stored(contiguous(x))
    # Reordering made a copy already, and a large output had better take its place.
    fresh = values.size <= TILE_VALUES or x.is_contiguous()
    output = allocate(values.shape, values.dtype) if fresh else values
    return values.reshape(groups, -1), output.reshape(groups, -1), as_tensor(output, x.dtype)


def _apart(x: Array, y: Array) -> tuple[Array, Array]:
    """A loop that writes over its input doesn't vectorize, and copying a tile costs less."""
    return x.copy() if np.may_share_memory(x, y) else x, y


def _affine(weight: Tensor | None, bias: Tensor | None) -> Array:
    """A (weight, bias) row per channel."""
    if weight is None and bias is None:
        return _NO_AFFINE
    columns = (
        1.0 if weight is None else as_floats(weight),
        0.0 if bias is None else as_floats(bias),
    )
    affine = np.empty((np.broadcast(*columns).size, 2))
    affine[:, 0], affine[:, 1] = columns
    return affine


def _write_rows(x: Array, y: Array, described: Array, eps: float, affine: Array) -> None:
    def write(tile: Tile) -> None:
        _write(
            *_apart(x[tile.where], y[tile.where]),
            described[tile.rows],
            tile.rows.start,
            eps,
            affine,
        )

    in_threads(write, tiles(*x.shape))


def _describe_rows(x: Array, eps: float) -> Array:
    height, width = x.shape
    parts = np.empty((pieces(width), height, 4))
    in_threads(lambda t: _describe(x[t.where], parts[t.piece, t.rows], eps), tiles(height, width))
    return parts[0] if len(parts) == 1 else _merge(parts, width)


@kernel
def _merge(parts: Array, width: int) -> Array:
    """Whole rows' descriptions from those of their pieces."""
    described = np.empty(parts.shape[1:])
    for row in range(len(described)):
        unit = parts[:, row, 0].min()
        shift = parts[0, row, 1] * (unit / parts[0, row, 0])
        seen = residual = var = 0.0
        for piece in range(len(parts)):
            size, ratio = min(TILE_VALUES, width - seen), unit / parts[piece, row, 0]
            step = (parts[piece, row, 1] * ratio - shift) + parts[piece, row, 2] * ratio - residual
            seen += size
            share = size / seen
            residual += share * step
            var += share * (parts[piece, row, 3] * ratio * ratio - var + (1 - share) * step * step)
        described[row, 0], described[row, 1] = unit, shift
        described[row, 2], described[row, 3] = residual, var
    return described


@kernel
def _normalize(x: Array, y: Array, top: int, eps: float, affine: Array) -> None:
    step = max(1, min(_BATCH, _RUN // x.shape[1]))
    described = np.empty((step, 4))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        _describe(x[rows], described, eps)
        _write(x[rows], y[rows], described, top + start, eps, affine)


@kernel
def _describe(x: Array, described: Array, eps: float) -> None:
    # The working format's safe range for squares, and by what factor it can afford to cancel.
    reach = 1e30 if x.itemsize == 2 else 1e280
    slack = 16.0 if x.itemsize == 2 else 1024.0 if x.itemsize == 4 else 0.0
    for row in range(len(x)):
        unit, shift = 1.0, widen(x[row, 0])
        residual, var = _around(x, row, unit, shift)
        if x.itemsize != 4 and not (var + eps > 1 / reach and var + shift * shift < reach):
            unit = _unit(x, row, 1 / reach)
            shift *= unit
            residual, var = _around(x, row, unit, shift)
        if residual * residual > slack * var:  # The first value was far from the mean.
            shift = working(shift + residual, x)
            residual, var = _around(x, row, unit, shift)
        described[row, 0], described[row, 1] = unit, shift
        described[row, 2], described[row, 3] = residual, var


@kernel
def _write(x: Array, y: Array, described: Array, top: int, eps: float, affine: Array) -> None:
    channel = top % len(affine)
    for row in range(len(x)):
        unit, shift = working(described[row, 0], x), working(described[row, 1], x)
        spread = described[row, 3] + eps * unit * unit
        scale = 0.0 if spread == 0 else affine[channel, 0] / math.sqrt(spread)
        offset = affine[channel, 1] - (described[row, 1] - shift + described[row, 2]) * scale
        if x.itemsize == 2:  # An infinite scale would turn a constant group's zeros into NaN.
            scale = min(max(scale, -3e38), 3e38)
        a, b = working(scale, x), working(offset, x)
        for i in range(x.shape[1]):
            y[row, i] = narrow(_deviation(x, row, i, unit, shift) * a + b, y)
        channel = channel + 1 if channel + 1 < len(affine) else 0


@kernel
def _count(x: Array, lines: Array, bins: int) -> Array:
    counts = np.zeros(bins + 4, np.int64)
    slots = np.empty(min(x.shape[1], _RUN), np.uint32)
    for row in range(len(x)):
        shift, scale, offset = lines[row, 0], lines[row, 1], lines[row, 2]
        for start in range(0, x.shape[1], _RUN):
            count = min(_RUN, x.shape[1] - start)
            for i in range(count):  # Finding slots vectorizes; counting them doesn't.
                value = widen(x[row, np.uint64(start + i)])
                place = (value - shift) * scale + offset
                slot = 0.0 if place < 0 else bins + 1.0 if place >= bins else place + 1
                slot = bins + 2.0 if math.isnan(place) else slot
                slots[i] = np.int32(bins + 3.0 if abs(value) == math.inf else slot)
            for i in range(count):
                counts[slots[i]] += 1
    return counts


@inline
def _deviation(x: Array, row: int, i: int, unit: float, shift: float) -> float:
    # An unsigned index spares the check for negative ones, which would stop vectorization.
    value = working(widen(x[row, np.uint64(i)]), x)
    return value * working(unit, x) - working(shift, x)  # type: ignore[no-any-return]


@inline
def _around(x: Array, row: int, unit: float, shift: float) -> tuple[float, float]:
    """The mean and the variance of a row's deviations from `shift`."""
    width = x.shape[1]
    total = squares = 0.0
    for start in range(0, width, _RUN):
        run_total, run_squares = _sums(x, row, start, min(_RUN, width - start), unit, shift)
        total += run_total
        squares += run_squares
    residual = total * (1 / width)
    return residual, squares * (1 / width) - residual * residual


@summation
def _sums(
    x: Array, row: int, start: int, count: int, unit: float, shift: float
) -> tuple[float, float]:
    total = squares = working(0.0, x)
    for i in range(count):
        deviation = _deviation(x, row, start + i, unit, shift)
        total += deviation
        squares += deviation * deviation
    return total, squares


@inline
def _unit(x: Array, row: int, least: float) -> float:
    """The power of two that brings a row's largest value, or `least`, near 4."""
    largest = least
    for i in range(x.shape[1]):
        largest = max(largest, abs(widen(x[row, i])))
    return math.ldexp(8.0, -math.frexp(largest)[1])

"""The CPU kernel: each group is measured and rescaled while it is still in cache.

All arithmetic is float64, rounded once on the way out. A group is described by four numbers:
in units where a value is `x * unit`, its mean is `shift + residual` and its variance is `var`.
Keeping the mean in two parts makes `x - mean` exact at any offset. `unit` is 1, except for
float64 groups whose squares would leave float64's range.
"""

import math

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, as_floats, as_tensor, narrow, stored, widen
from instnorm_core.kernels.tiles import TILE_VALUES, Tile, in_threads, pieces, tiles

_SAFE_VARIANCE = (1e-280, 1e280)
_RUN = 2048  # Sums restart this often, so that their rounding doesn't grow with the group.
_BATCH = 64  # Short groups go in batches, which overlaps their square roots and divisions.
_NO_AFFINE = np.array([[1.0, 0.0]])


def normalize(
    x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """weight * (x - mean) / sqrt(var + eps) + bias, with each group's own statistics."""
    source, target, y = _matrices(x, groups)
    affine = _affine(weight, bias)
    if source.size <= TILE_VALUES:
        _normalize(source, target, 0, eps, affine)
    elif source.shape[1] <= TILE_VALUES:
        in_threads(
            lambda t: _normalize(source[t.rows], target[t.rows], t.rows.start, eps, affine),
            tiles(*source.shape),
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
    return stored(x.contiguous()).reshape(groups, -1)


def _matrices(x: Tensor, groups: int) -> tuple[Array, Array, Tensor]:
    """The input as a matrix, a new output matrix, and the tensor that shares its memory."""
    values = stored(x.contiguous())
    output = np.empty(values.shape, values.dtype)  # NumPy asks for huge pages; torch doesn't.
    return values.reshape(groups, -1), output.reshape(groups, -1), as_tensor(output, x.dtype)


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
        _write(x[tile.where], y[tile.where], described[tile.rows], tile.rows.start, eps, affine)

    in_threads(write, tiles(*x.shape))


def _describe_rows(x: Array, eps: float) -> Array:
    height, width = x.shape
    parts = np.empty((pieces(width), height, 4))
    in_threads(lambda t: _describe(x[t.where], parts[t.piece, t.rows], eps), tiles(height, width))
    if len(parts) == 1:
        return parts[0]  # type: ignore[no-any-return]
    share = np.diff(np.r_[0:width:TILE_VALUES, width])[:, None] / width
    with np.errstate(all="ignore"):
        units, shifts, residuals, variances = parts.transpose(2, 0, 1)
        unit = units.min(axis=0)
        ratio = unit / units
        shift = shifts[0] * ratio[0]
        means = (shifts * ratio - shift) + residuals * ratio
        residual = (share * means).sum(axis=0)
        var = (share * (variances * ratio**2 + (means - residual) ** 2)).sum(axis=0)
    return np.column_stack([unit, shift, residual, var])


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
    for row in range(len(x)):
        unit, shift = 1.0, widen(x[row, 0])
        residual, var = _around(x, row, unit, shift)
        if x.itemsize == 8 and not (
            _SAFE_VARIANCE[0] < var + eps and var + shift * shift < _SAFE_VARIANCE[1]
        ):
            unit = _unit(x, row)
            shift *= unit
            residual, var = _around(x, row, unit, shift)
        # A first value far from the mean cancels digits. Float64 input has none to spare.
        if residual * residual > (0.0 if x.itemsize == 8 else 1024.0) * var:
            shift += residual
            residual, var = _around(x, row, unit, shift)
        described[row, 0], described[row, 1] = unit, shift
        described[row, 2], described[row, 3] = residual, var


@kernel
def _write(x: Array, y: Array, described: Array, top: int, eps: float, affine: Array) -> None:
    channel = top % len(affine)
    for row in range(len(x)):
        unit, shift = described[row, 0], described[row, 1]
        spread = described[row, 3] + eps * unit * unit
        scale = 0.0 if spread == 0 else affine[channel, 0] / math.sqrt(spread)
        offset = affine[channel, 1] - described[row, 2] * scale
        for i in range(x.shape[1]):
            y[row, i] = narrow(_deviation(x[row, i], unit, shift) * scale + offset, y)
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
def _deviation(value: float, unit: float, shift: float) -> float:
    return widen(value) * unit - shift  # type: ignore[no-any-return]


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
    total = squares = 0.0
    for i in range(count):
        # An unsigned index spares the check for negative ones, which would stop vectorization.
        deviation = _deviation(x[row, np.uint64(start + i)], unit, shift)
        total += deviation
        squares += deviation * deviation
    return total, squares


@inline
def _unit(x: Array, row: int) -> float:
    """The power of two that brings a row's largest value near 1."""
    largest = 0.0
    for i in range(x.shape[1]):
        largest = max(largest, abs(widen(x[row, i])))
    return math.ldexp(1.0, -math.frexp(max(largest, 1e-300))[1])

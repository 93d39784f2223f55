"""The CPU kernel's compiled loops, over matrices with a row per group.

Arithmetic is float64 (float32 for 16-bit input), rounded once on the way out. A group is described
by four numbers: in units where a value is `x * unit`, its mean is `shift + residual` and its
variance is `var`. Keeping the mean in two parts makes `x - mean` exact at any offset. `unit` is 1,
except for groups whose squares would be out of range.
"""

import math

import numpy as np

from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, narrow, widen, working

_RUN = 2048  # Sums restart this often, so that their rounding doesn't grow with the group.
_BATCH = 64  # Short groups go in batches, which overlaps their square roots and divisions.
_LARGEST_FLOAT32 = 3e38


@kernel
def merge(parts: Array, width: int) -> Array:
    """Combine the descriptions of each row's pieces into one for the whole row."""
    described = np.empty(parts.shape[1:])
    for row in range(len(described)):
        unit = parts[:, row, 0].min()
        shift = parts[0, row, 1] * (unit / parts[0, row, 0])
        seen = residual = var = 0.0
        for piece in range(len(parts)):
            size, ratio = min(CHUNK_VALUES, width - seen), unit / parts[piece, row, 0]
            step = (parts[piece, row, 1] * ratio - shift) + parts[piece, row, 2] * ratio - residual
            seen += size
            share = size / seen
            residual += share * step
            var += share * (parts[piece, row, 3] * ratio * ratio - var + (1 - share) * step * step)
        described[row] = unit, shift, residual, var
    return described


@kernel
def normalize(x: Array, y: Array, top: int, eps: float, affine: Array) -> None:
    step = max(1, min(_BATCH, _RUN // x.shape[1]))
    described = np.empty((step, 4))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        describe(x[rows], described, eps)
        write(x[rows], y[rows], described, top + start, eps, affine)


@kernel
def describe(x: Array, described: Array, eps: float) -> None:
    # Squares are safe from 1 / reach to reach. A variance is accurate enough while the squared
    # residual that was subtracted from it is at most `slack` times as large.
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
def write(x: Array, y: Array, described: Array, top: int, eps: float, affine: Array) -> None:
    if x.ctypes.data == y.ctypes.data:  # A loop that writes over its input doesn't vectorize.
        x = x.copy()
    channel = top % len(affine)
    for row in range(len(x)):
        unit, shift = working(described[row, 0], x), working(described[row, 1], x)
        padded_var = described[row, 3] + eps * unit * unit
        scale = 0.0 if padded_var == 0 else affine[channel, 0] / math.sqrt(padded_var)
        offset = affine[channel, 1] - (described[row, 1] - shift + described[row, 2]) * scale
        if x.itemsize == 2 and abs(scale) + abs(offset) > _LARGEST_FLOAT32:  # Rare, so not fast.
            for i in range(x.shape[1]):
                y[row, i] = narrow(_deviation(x, row, i, unit, shift) * scale + offset, y)
        else:
            a, b = working(scale, x), working(offset, x)
            for i in range(x.shape[1]):
                y[row, i] = narrow(_deviation(x, row, i, unit, shift) * a + b, y)
        channel = channel + 1 if channel + 1 < len(affine) else 0


@kernel
def backward(x: Array, dy: Array, dx: Array, described: Array, eps: float, weight: Array) -> Array:
    """Fill `dx`, and return each row's sums of dy * xhat and of dy."""
    width, sums = x.shape[1], np.empty((len(x), 2))
    for row in range(len(x)):
        unit, shift, residual, var = described[row]
        scale = 1 / math.sqrt(var + eps * unit * unit) if var else 0.0
        rstd = scale * unit if var or not eps else 1 / math.sqrt(eps)
        total, moment = _gradient_sums(x, dy, row, unit, shift)
        along = (moment - residual * total) * scale
        sums[row, 0], sums[row, 1] = along, total
        gain, mean, slope = weight[row] * rstd, total / width, scale * along / width
        for i in range(width):
            centred = _deviation(x, row, i, unit, shift) - residual
            dx[row, i] = narrow(gain * (widen(dy[row, i]) - mean - centred * slope), dx)
    return sums


@summation
def _gradient_sums(x: Array, dy: Array, row: int, unit: float, shift: float) -> tuple[float, float]:
    total = moment = 0.0
    for i in range(x.shape[1]):
        total += widen(dy[row, i])
        moment += widen(dy[row, i]) * _deviation(x, row, i, unit, shift)
    return total, moment


@kernel
def histogram(x: Array, mapping: Array, bins: int) -> Array:
    counts = np.zeros(bins + 4, np.int64)
    slots = np.empty(min(x.shape[1], _RUN), np.uint32)
    for row in range(len(x)):
        shift, scale, offset = mapping[row]
        for start in range(0, x.shape[1], _RUN):
            length = min(_RUN, x.shape[1] - start)
            for i in range(length):  # Finding slots vectorizes; counting them doesn't.
                value = widen(x[row, np.uint64(start + i)])
                place = (value - shift) * scale + offset
                slot = 0.0 if place < 0 else bins + 1.0 if place >= bins else place + 1
                slot = bins + 2.0 if math.isnan(place) else slot
                slots[i] = np.int32(bins + 3.0 if abs(value) == math.inf else slot)
            for i in range(length):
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

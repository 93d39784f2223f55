"""Our output, another one and the float64 reference, compared a tile at a time.

The reference is `reference.py`'s formula again, never held whole: that would take six times the
tensor's memory. It runs on the host, since not every GPU has float64.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from instnorm_core.case import Case
from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, narrow, stored, widen
from instnorm_core.kernels.tiles import Tile, in_threads, pieces, tiles

# torch.testing.assert_close's (rtol, atol).
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1.3e-6, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
}
# Upper edges, in rounding units, of the error histogram's bins. One more takes the rest.
UNIT_EDGES = (0.0, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 64, 256, 1024, 2**14, 2**20)
_BIN_OF_EXPONENT = np.searchsorted(UNIT_EDGES, [0, *2.0 ** np.arange(-1022, 1024), np.inf]).astype(
    np.uint8
)
_RUN = 1024


@dataclass(frozen=True)
class Gap:
    """How far apart two outputs are. Two NaNs are equal; one alone is infinitely far off.

    A rounding unit is finfo(dtype).eps * max(1, |y|, |weight|, |bias|).
    """

    largest: float
    mean: float
    units: float
    identical: float
    outside_tolerance: int
    worst_index: tuple[int, ...]
    unit_counts: Array
    group_units: Array


def gaps(case: Case, theirs: Tensor) -> tuple[Gap, Gap, Gap]:
    """Ours against theirs, ours against the reference, and theirs against the reference."""
    layout = case.layout
    x, ours, theirs = (case.rows(tensor) for tensor in (case.x, case.y, theirs))
    formula = reference_lines(case)
    limits = torch.finfo(x.dtype).eps, *TOLERANCES[x.dtype]
    group_units = np.zeros((pieces(layout.group_size), layout.groups, 3), np.float32)

    def compare(tile: Tile) -> tuple[Array, Array]:
        a, b, c = (stored(tensor[tile.where]) for tensor in (x, ours, theirs))
        units = group_units[tile.piece, tile.rows]
        totals, counts = _compare(a, b, c, formula[tile.rows], *limits, units, _BIN_OF_EXPONENT)
        totals[:, 1] += tile.rows.start * layout.group_size + tile.columns.start
        return totals, counts

    totals, counts = (
        np.array(part) for part in zip(*in_threads(compare, tiles(*x.shape)), strict=True)
    )

    def gap(pair: int) -> Gap:
        largest, place, total, identical, outside = totals[:, pair].T
        units = group_units[..., pair].max(axis=0)
        return Gap(
            float(largest.max()),
            float((total / layout.size).sum()),
            float(units.max()),
            float(identical.sum() / layout.size),
            int(outside.sum()),
            tuple(map(int, np.unravel_index(int(place[largest.argmax()]), layout.shape))),
            counts[:, pair].sum(axis=0),
            units,
        )

    return gap(0), gap(1), gap(2)


def reference_lines(case: Case) -> Array:
    """For each group, the reference as ((x * unit - mean) - rest) * scale + bias, and a floor."""
    x = case.rows(case.x)
    height, width = x.shape
    formula = np.zeros((height, 6))
    unit, mean, rest, scale, bias, floor = formula.T

    def average(power: int) -> Array:
        sums = np.empty((height, pieces(width)))

        def add(tile: Tile) -> None:
            sums[tile.rows, tile.piece] = _sums(stored(x[tile.where]), formula[tile.rows], power)

        in_threads(add, tiles(height, width))
        return sums.sum(axis=1) / width  # type: ignore[no-any-return]

    with np.errstate(all="ignore"):
        unit[:] = 1
        if case.running:
            mean[:], var = case.applied
        else:
            if x.dtype == torch.float64:  # Only float64 values have squares beyond float64.
                largest = torch.maximum(-x.amin(dim=1), x.amax(dim=1)).cpu().numpy()
                largest = np.maximum(largest, max(case.eps**0.5, 1e-300))
                unit[:] = np.ldexp(1.0, -np.frexp(largest)[1])
            mean[:] = average(1)
            rest[:] = average(1)
            var = average(2)
        spread = var + case.eps * unit * unit
        weight = np.tile(case.weight, case.layout.samples)
        scale[:] = np.where(spread == 0, 0, weight / np.sqrt(spread))
    bias[:] = np.tile(case.bias, case.layout.samples)
    floor[:] = np.maximum(1, np.maximum(abs(weight), abs(bias)))
    return formula


@inline
def _centred(value: float, formula: Array, row: int) -> float:
    return (widen(value) * formula[row, 0] - formula[row, 1]) - formula[row, 2]  # type: ignore[no-any-return]


@kernel
def _sums(x: Array, formula: Array, power: int) -> Array:
    sums = np.zeros(len(x))
    for row in range(len(x)):
        for start in range(0, x.shape[1], _RUN):
            sums[row] += _run_sum(x, formula, row, start, power)
    return sums


@summation
def _run_sum(x: Array, formula: Array, row: int, start: int, power: int) -> float:
    total = 0.0
    for i in range(min(_RUN, x.shape[1] - start)):
        centred = _centred(x[row, np.uint64(start + i)], formula, row)
        total += centred * centred if power == 2 else centred
    return total


@kernel
def _compare(
    x: Array,
    ours: Array,
    theirs: Array,
    formula: Array,
    precision: float,
    rtol: float,
    atol: float,
    group_units: Array,
    bin_of_exponent: Array,
) -> tuple[Array, Array]:
    """Per pair: (largest gap, its place, sum, identical, outside tolerance), and bin counts."""
    totals, counts = np.zeros((3, 5)), np.zeros((3, len(UNIT_EDGES) + 1), np.int64)
    # A run of values at a time, flat across rows, so that short groups vectorize too.
    exact, rounded, per_unit, first, second, gap, units = np.empty((7, _RUN))
    width, gap_bits, unit_bits = x.shape[1], gap.view(np.int64), units.view(np.int64)
    flat_ours, flat_theirs = ours.ravel(), theirs.ravel()
    for start in range(0, x.size, _RUN):
        count = min(_RUN, x.size - start)
        rows = range(start // width, (start + count - 1) // width + 1)
        for row in rows:
            left = row * width - start
            for i in range(max(left, 0), min(left + width, count)):
                y = (
                    _centred(x[row, np.uint64(i - left)], formula, row) * formula[row, 3]
                    + formula[row, 4]
                )
                exact[np.uint64(i)] = y
                per_unit[np.uint64(i)] = abs(y) if abs(y) > formula[row, 5] else formula[row, 5]
        for i in range(count):
            per_unit[i] = 1 / (per_unit[i] * precision)
            rounded[i] = widen(narrow(exact[i], x))
            first[i] = widen(flat_ours[np.uint64(start + i)])
            second[i] = widen(flat_theirs[np.uint64(start + i)])
        for pair in range(3):
            a = second if pair == 2 else first
            b, b_rounded = (second, second) if pair == 0 else (exact, rounded)
            identical = outside = largest = 0
            for i in range(count):
                same = (a[i] == b_rounded[i]) | (math.isnan(a[i]) & math.isnan(b[i]))
                distance = abs(a[i] - b[i])
                finite = distance < math.inf
                gap[i] = distance if finite else 0.0 if same else math.inf
                units[i] = distance * per_unit[i] if finite else gap[i]
                identical += same
                outside += (distance > atol + rtol * abs(b[i])) if finite else not same
            for i in range(count):  # Floats from 0 up order as their bits do, which vectorizes.
                largest = max(largest, gap_bits[i])
            if largest > totals[pair, :1].view(np.int64)[0]:
                place = gap[:count].argmax()
                totals[pair, 0], totals[pair, 1] = gap[place], start + place
            totals[pair, 2] += _total(gap, count)
            totals[pair, 3] += identical
            totals[pair, 4] += outside
            for i in range(count):  # The exponent, rounded up.
                counts[pair, bin_of_exponent[np.uint64(unit_bits[i] + 2**52 - 1) >> 52]] += 1
            for row in rows:
                left, worst = row * width - start, 0
                for i in range(max(left, 0), min(left + width, count)):
                    worst = max(worst, unit_bits[np.uint64(i)])
                group_units[row, pair] = max(
                    group_units[row, pair], np.int64(worst).view(np.float64)
                )
    return totals, counts


@summation
def _total(values: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total

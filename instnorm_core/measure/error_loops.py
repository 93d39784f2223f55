"""The compiled loops behind `differences`. A row of `formula` is as `reference_lines` gives it."""

import math

import numpy as np

from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, narrow, widen
from instnorm_core.measure.tolerance import distance, outside

# Upper edges, in rounding units, of the error histogram's bins. One more takes the rest.
UNIT_EDGES = (0.0, *(2.0**power for power in (-3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 10, 14, 20)))
_RUN = 1024  # Values taken at a time, so that the scratch arrays stay in the fastest cache.


@inline
def _centred(value: float, unit: float, mean: float, rest: float) -> float:
    return (widen(value) * unit - mean) - rest  # type: ignore[no-any-return]


@kernel
def power_sums(x: Array, formula: Array, power: int) -> Array:
    sums = np.zeros(len(x))
    for row in range(len(x)):
        for start in range(0, x.shape[1], _RUN):
            sums[row] += _run_sum(x, formula, row, start, power)
    return sums


@summation
def _run_sum(x: Array, formula: Array, row: int, start: int, power: int) -> float:
    unit, mean, rest = formula[row, 0], formula[row, 1], formula[row, 2]
    total = 0.0
    for i in range(min(_RUN, x.shape[1] - start)):
        centred = _centred(x[row, np.uint64(start + i)], unit, mean, rest)
        total += centred * centred if power == 2 else centred
    return total


@kernel
def compare(
    x: Array,
    ours: Array,
    theirs: Array,
    formula: Array,
    limits: tuple[float, float, float],
    group_units: Array,
) -> tuple[Array, Array]:
    """Per pair: (largest distance, its place, sum, identical, outside tolerance), and bin counts.

    The pairs are those of `differences`. Values are taken in runs that may span rows, and each loop
    over a run is kept simple enough to vectorize.
    """
    precision, rtol, atol = limits
    totals, counts = np.zeros((3, 5)), np.zeros((3, len(UNIT_EDGES) + 1), np.int64)
    exact, rounded, per_unit = np.empty(_RUN), np.empty(_RUN), np.empty(_RUN)
    first, second, errors, units = np.empty(_RUN), np.empty(_RUN), np.empty(_RUN), np.empty(_RUN)
    error_bits, unit_bits = errors.view(np.int64), units.view(np.int64)
    flat_ours, flat_theirs, width = ours.ravel(), theirs.ravel(), x.shape[1]
    for start in range(0, x.size, _RUN):
        count = min(_RUN, x.size - start)
        rows = range(start // width, (start + count - 1) // width + 1)
        for row in rows:
            _reference(x, formula, row, row * width - start, count, exact, per_unit)
        for i in range(count):
            per_unit[i] = 1 / (per_unit[i] * precision)
            rounded[i] = widen(narrow(exact[i], x))
        for i in range(count):
            first[i] = widen(flat_ours[np.uint64(start + i)])
            second[i] = widen(flat_theirs[np.uint64(start + i)])
        for pair in range(3):
            a = second if pair == 2 else first
            b, b_rounded = (second, second) if pair == 0 else (exact, rounded)
            identical, beyond = _distances(a, b, b_rounded, count, rtol, atol, errors)
            for i in range(count):
                units[i] = errors[i] * per_unit[i] if 0 < errors[i] < math.inf else errors[i]
            if _largest(error_bits, 0, count) > totals[pair, 0]:
                place = errors[:count].argmax()
                totals[pair, 0], totals[pair, 1] = errors[place], start + place
            totals[pair, 2] += _total(errors, count)
            totals[pair, 3] += identical
            totals[pair, 4] += beyond
            _sort_into_bins(units, count, counts, pair)
            for row in rows:
                left = row * width - start
                worst = _largest(unit_bits, max(left, 0), min(left + width, count))
                group_units[row, pair] = max(group_units[row, pair], worst)
    return totals, counts


@inline
def _reference(
    x: Array, formula: Array, row: int, left: int, count: int, exact: Array, size: Array
) -> None:
    """Fill in the reference for the part of a run that is in `row`, which starts at `left`."""
    unit, mean, rest = formula[row, 0], formula[row, 1], formula[row, 2]
    scale, bias, floor = formula[row, 3], formula[row, 4], formula[row, 5]
    for i in range(max(left, 0), min(left + x.shape[1], count)):
        y = _centred(x[row, np.uint64(i - left)], unit, mean, rest) * scale + bias
        exact[np.uint64(i)] = y
        size[np.uint64(i)] = abs(y) if abs(y) > floor else floor


@inline
def _distances(
    a: Array, b: Array, b_rounded: Array, count: int, rtol: float, atol: float, errors: Array
) -> tuple[int, int]:
    """Fill in |a - b|, and count the identical values and those outside the tolerances."""
    identical = beyond = 0
    for i in range(count):
        same, error = distance(a[i], b_rounded[i]) == 0, distance(a[i], b[i])
        # Infinity is the right result where the reference is too large for the dtype.
        errors[i] = error = 0.0 if same & (error == math.inf) else error
        identical += same
        beyond += outside(error, b[i], rtol, atol)
    return identical, beyond


@inline
def _sort_into_bins(units: Array, count: int, counts: Array, pair: int) -> None:
    """A vectorized pass for each edge beats one pass that increments a bin for each value."""
    left = count
    for k, edge in enumerate(UNIT_EDGES):
        beyond = 0
        for i in range(count if left else 0):
            beyond += units[i] > edge
        counts[pair, k] += left - beyond
        left = beyond
    counts[pair, -1] += left


@inline
def _largest(bits: Array, start: int, stop: int) -> float:
    """Non-negative floats sort as their bits do, and a maximum of integers vectorizes."""
    largest = 0
    for i in range(start, stop):
        largest = max(largest, bits[np.uint64(i)])
    return np.int64(largest).view(np.float64)


@summation
def _total(values: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total

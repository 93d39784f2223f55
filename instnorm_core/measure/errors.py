"""Our output, another one and the float64 reference, compared a chunk at a time.

The reference is computed here by `reference.py`'s formula, but a chunk at a time: all of it at once
would take six times the tensor's memory. It runs on the host, since not every GPU has float64.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.chunks import Chunk, chunks, in_threads, pieces
from instnorm_core.kernels.formats import Array, stored
from instnorm_core.measure import error_loops
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case


@dataclass(frozen=True)
class Difference:
    """How far apart two outputs are, by `tolerance.distance`.

    `units` is the largest distance in rounding units: finfo(dtype).eps * max(1, |y|, |weight|,
    |bias|). `group_units` has it for each group, and `unit_counts` is its histogram over
    `UNIT_EDGES`. `identical` is the share of values that are equal.
    """

    largest: float
    mean: float
    units: float
    identical: float
    outside_tolerance: int
    worst_index: tuple[int, ...]
    unit_counts: Array
    group_units: Array


def differences(case: Case, theirs: Tensor) -> tuple[Difference, Difference, Difference]:
    """Ours against theirs, ours against the reference, and theirs against the reference."""
    layout = case.layout
    x, ours, theirs = (case.rows(tensor) for tensor in (case.x, case.y, theirs))
    formula = reference_lines(case)
    limits = torch.finfo(x.dtype).eps, *TOLERANCES[x.dtype]
    group_units = np.zeros((pieces(layout.group_size), layout.groups, 3), np.float32)

    def compare(chunk: Chunk) -> tuple[Array, Array]:
        a, b, c = (stored(tensor[chunk.where]) for tensor in (x, ours, theirs))
        units = group_units[chunk.piece, chunk.rows]
        totals, counts = error_loops.compare(a, b, c, formula[chunk.rows], limits, units)
        totals[:, 1] += chunk.rows.start * layout.group_size + chunk.columns.start
        return totals, counts

    totals, counts = map(np.array, zip(*in_threads(compare, chunks(*x.shape)), strict=True))

    def difference(pair: int) -> Difference:
        largest, place, total, identical, outside = totals[:, pair].T
        units = group_units[..., pair].max(axis=0)
        return Difference(
            float(largest.max()),
            float((total / layout.size).sum()),
            float(units.max()),
            float(identical.sum() / layout.size),
            int(outside.sum()),
            tuple(map(int, np.unravel_index(int(place[largest.argmax()]), layout.shape))),
            counts[:, pair].sum(axis=0),
            units,
        )

    return difference(0), difference(1), difference(2)


def reference_lines(case: Case) -> Array:
    """A row (unit, mean, rest, scale, bias, floor) for each group.

    The reference is ((x * unit - mean) - rest) * scale + bias. `unit` keeps squares in range,
    `rest` is what rounding took off the mean, and `floor` is max(1, |weight|, |bias|).
    """
    x = case.rows(case.x)
    height, width = x.shape
    formula = np.zeros((height, 6))
    unit, mean, rest, scale, bias, floor = formula.T

    def average(power: int) -> Array:
        sums = np.empty((height, pieces(width)))

        def add(chunk: Chunk) -> None:
            values, lines = stored(x[chunk.where]), formula[chunk.rows]
            sums[chunk.rows, chunk.piece] = error_loops.power_sums(values, lines, power)

        in_threads(add, chunks(height, width))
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
        std = np.sqrt(var + case.eps * unit * unit)
        weight = case.group_weight
        scale[:] = np.where(std == 0, 0, weight / std)
    bias[:] = case.group_bias
    floor[:] = np.maximum(1, np.maximum(abs(weight), abs(bias)))
    return formula

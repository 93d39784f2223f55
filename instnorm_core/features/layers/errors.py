"""How far one layer of one run is from the same layer of another.

Each error is a root mean square, as a share of the expected tensor's. Both runs are held against
the formula with the expected layer's settings, each on its own input. That separates what a layer
inherited from what it added.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from instnorm_core.features.diagnose.rounding import within_rounding
from instnorm_core.kernels.chunks import Chunk, chunks, in_threads
from instnorm_core.kernels.compiler import inline, kernel, summation
from instnorm_core.kernels.formats import Array, stored, widen
from instnorm_core.measure.statistics import pooled_stats
from instnorm_core.measure.tolerance import distance
from instnorm_core.models.run import Call
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.normalization import Stats

# Models fill masked scores with -1e4 or less. Such values would dwarf every other difference.
_MASKED = -1e4


class Reference:
    """The formula on a call's input and settings: a straight line for each sample's channels."""

    def __init__(self, call: Call) -> None:
        layout = call.layout
        self.call, self.shape = call, (layout.samples, layout.channels)
        self.x = self._rows(call.input)
        case = Case(self.x, replace(call.layer, batched=True))
        self.own = Stats(*(part.reshape(self.shape) for part in case.applied))
        self.applied = pooled_stats(self.own, 1, call.channels_per_group)
        self.weight, self.bias = case.weight, case.bias
        self.std = np.sqrt(self.applied.var + case.eps)
        self.slope = np.where(self.std == 0, 0, self.weight / self.std)

    @cached_property
    def y(self) -> Tensor:
        """The recorded output or, if there is none, the exact one."""
        if self.call.output is None:
            return Case(self.x, self._layer).y
        return self._rows(self.call.output)

    @cached_property
    def holds(self) -> bool:
        """Whether the output follows the formula, to within what correct arithmetic explains."""
        return within_rounding(self.x, self.y, **Case(self.x, self._layer).options)

    @property
    def lines(self) -> Array:
        """A row of mean, slope and β for each row of x."""
        return np.stack(np.broadcast_arrays(self.applied.mean, self.slope, self.bias), -1)

    @property
    def _layer(self) -> Layer:
        """The instance norm that draws these lines. For a GroupNorm, γ and β take up the rest."""
        layer = replace(self.call.layer, batched=True)
        if self.call.channels_per_group == 1:
            return layer
        weight = self.slope * np.sqrt(self.own.var + layer.eps)
        bias = self.bias + self.slope * (self.own.mean - self.applied.mean)
        return replace(layer, weight=weight, bias=bias)

    def _rows(self, tensor: Tensor) -> Tensor:
        """As (N, C, values). A GroupNorm's channel may hold one value, which is then repeated."""
        rows = self.call.channels_first(tensor).reshape(*self.shape, -1)
        return (rows.expand(-1, -1, 2) if rows.shape[2] == 1 else rows).contiguous()


@dataclass(frozen=True)
class LayerErrors:
    """The differences between two calls on tensors of one size."""

    inherited: float  # Between the inputs.
    output: float  # Between the outputs.
    passed_on: float  # The part of `output` that the inputs' difference explains.
    added: float  # The rest of `output`.
    expected_deviation: float  # Of the expected output from the formula.
    got_deviation: float
    non_finite: bool  # Whether any input or output holds a NaN or an infinity.


def errors(expected: Reference, got: Reference) -> LayerErrors:
    """Compare every value of the two calls, in one pass."""
    tensors = [t.flatten(0, 1) for t in (expected.x, expected.y, got.x, got.y)]
    lines = [side.lines.reshape(-1, 3) for side in (expected, got)]

    def add(chunk: Chunk) -> Array:
        values = (stored(tensor[chunk.where]) for tensor in tensors)
        return _sums(*values, *(line[chunk.rows] for line in lines))

    sums = np.sum(in_threads(add, chunks(*tensors[0].shape)), axis=0)
    x, y, inherited, *outputs, non_finite = np.sqrt(sums / tensors[0].numel()).tolist()
    # An output of constant groups is all but 0, so γ is the least that counts as its size.
    y = max(y, float(np.sqrt(np.mean(expected.weight**2))))
    output, passed_on, added, off, other_off = (_share(error, y) for error in outputs)
    return LayerErrors(
        _share(inherited, x), output, passed_on, added, off, other_off, non_finite > 0
    )


def relative_error(expected: Tensor, got: Tensor) -> float:
    """The root mean square of the difference between two tensors, as a share of the first's."""
    a, b = expected.reshape(1, -1), got.reshape(1, -1)
    no_line = np.zeros((1, 3))

    def add(chunk: Chunk) -> Array:
        first, second = stored(a[chunk.where]), stored(b[chunk.where])
        return _sums(first, first, second, second, no_line, no_line)

    size, _, error = np.sqrt(np.sum(in_threads(add, chunks(*a.shape)), axis=0)[:3]).tolist()
    return _share(error, size)


def moved_statistics(expected: Reference, got: Reference) -> tuple[float, float]:
    """The largest move of a group's mean, in expected σ, and the ratio of σ furthest from 1.

    σ includes ε, as it does when the layer divides by it.
    """
    (mean, var), (other_mean, other_var) = expected.applied, got.applied
    unmoved = np.isclose(mean, other_mean, 0, 0, True) & np.isclose(var, other_var, 0, 0, True)
    shift = np.where(unmoved, 0, abs(other_mean - mean) / expected.std)
    ratio = np.where(unmoved, 1, got.std / expected.std)
    shift, ratio = (np.where(np.isnan(part), math.inf, part) for part in (shift, ratio))
    return float(shift.max()), float(ratio.flat[abs(np.log(ratio)).argmax()])


def _share(error: float, size: float) -> float:
    return 0.0 if not error else error / size if 0 < size < math.inf else math.inf


@kernel
def _sums(
    x: Array, y: Array, other_x: Array, other_y: Array, lines: Array, other_lines: Array
) -> Array:
    """Numba caches a kernel on disk, and a summation only as part of one."""
    return _add_squares(x, y, other_x, other_y, lines, other_lines)


@summation
def _add_squares(
    x: Array, y: Array, other_x: Array, other_y: Array, lines: Array, other_lines: Array
) -> Array:
    """The sums of squares of x, of y and of each of `LayerErrors`, and the non-finite count."""
    xs = ys = inherited = output = passed_on = added = deviation = other_deviation = bad = 0.0
    for row in range(len(x)):
        for i in range(x.shape[1]):
            a, b = widen(x[row, i]), widen(y[row, i])
            other_a, other_b = widen(other_x[row, i]), widen(other_y[row, i])
            exact, other_exact = _on_line(a, lines, row), _on_line(other_a, other_lines, row)
            off, other_off = _signed(b, exact), _signed(other_b, other_exact)
            xs += a * a if abs(a) < math.inf and (a > _MASKED or a != other_a) else 0.0
            ys += b * b if abs(b) < math.inf else 0.0
            inherited += distance(a, other_a) ** 2
            output += distance(b, other_b) ** 2
            passed_on += distance(exact, other_exact) ** 2
            added += distance(off, other_off) ** 2
            deviation += off * off
            other_deviation += other_off * other_off
            bad += 0.0 if abs(a) + abs(b) + abs(other_a) + abs(other_b) < math.inf else 1.0
    return np.array([xs, ys, inherited, output, passed_on, added, deviation, other_deviation, bad])


@inline
def _on_line(value: float, lines: Array, row: int) -> float:
    return (value - lines[row, 0]) * lines[row, 1] + lines[row, 2]  # type: ignore[no-any-return]


@inline
def _signed(a: float, b: float) -> float:
    """a - b, with `distance`'s rule for NaN and infinity."""
    return a - b if abs(a - b) < math.inf else distance(a, b)

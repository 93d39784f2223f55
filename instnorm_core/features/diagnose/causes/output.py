"""Causes that act on the output, after it was normalized."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from instnorm_core.features.diagnose.causes.arithmetic import Overflow
from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.pair import Imitation, Pair
from instnorm_core.features.diagnose.rounding import margins
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.wording import count, number


class Activation(Cause):
    name = "activation"
    known_for = "fused kernels, and an in-place activation that overwrites a saved output"
    _FIXED: tuple[tuple[str, Callable[[Tensor], Tensor]], ...] = (
        *(("a ReLU", F.relu), ("a ReLU6", F.relu6), ("a GELU", F.gelu), ("a SiLU", F.silu)),
        *(("an ELU", F.elu), ("a SELU", F.selu), ("a Mish", F.mish), ("a softplus", F.softplus)),
        *(("a tanh", torch.tanh), ("a sigmoid", torch.sigmoid), ("a hardswish", F.hardswish)),
    )

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        seen, fits = pair.seen, pair.seen.fits
        bent = fits.scatter > margins(pair.formula, seen, fits.slope)[2]
        if not (bent | seen.flat | (fits.distinct == 2)).any():
            return  # Every activation bends the line, if it has more than two points.
        before, y = pair.sample.nan_to_num(), pair.seen.alignment.sample[1].double().nan_to_num()
        choices = dict(self._FIXED)
        negative = before.clamp(max=0)
        leak = float((negative * y).sum() / negative.square().sum())
        if 0 < leak < 0.9 and (before > 0).any():
            name = f"a leaky ReLU of slope {number(leak, 2)}"
            choices[name] = partial(F.leaky_relu, negative_slope=leak)
        errors = {name: float((f(before) - y).abs().max()) for name, f in choices.items()}
        # The first that is about as good as the best, since a fitted slope always gains a little.
        name = next(name for name in errors if errors[name] <= 2 * min(errors.values()))
        fix = "y = norm(x).clone()  # Take y before the activation, which may work in place."
        if pair.resembles(choices[name](before)):
            found = self.found(f"{name} was applied after the norm", fix)
            yield Imitation(found, choices[name](pair.expected))
        # A clamp touches few values, so its limits come from the worst group and not the sample.
        row = pair.worst_values[1]
        if (row == row.max()).sum() + (row == row.min()).sum() > 3 and row.max() > row.min():
            low, high = pair.y.min().item(), pair.y.max().item()
            how = f"y was clamped to between {number(low)} and {number(high)}"
            yield Imitation(self.found(how, fix), pair.expected.clamp(low, high))


class Quantized(Cause):
    name = "quantized"
    known_for = "8-bit kernels, and models with quantize and dequantize nodes around the layer"
    _STEPS = np.arange(1, 256)  # How many steps the largest value can be from 0.
    _CERTAIN_BITS = 24  # How unlikely it must be that y lies on the grid by chance.
    _INPUT_STEPS = 100  # x's range has at least this many steps, if it was quantized too.

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        if not (step := self._step(pair)):
            return
        seen, low, high = pair.seen, pair.y.min().item(), pair.y.max().item()
        # x may have been quantized too, which moves each value and both statistics.
        fits = seen.fits
        span = max((fits.mean + fits.reach).max(), 0) - min((fits.mean - fits.reach).min(), 0)
        input_step = max(span / self._INPUT_STEPS, self._widest_stair(pair))
        slack = 0.51 * step + input_step * abs(pair.formula.line(seen)[0])
        if slack.min() > (high - low) / 4:
            return  # Nearly any y within these limits would fit.
        how = f"y is quantized, in steps of {number(step)} from {number(low)} to {number(high)}"
        fix = f"{seen.code.layer}  # Keep this layer in floating point."
        yield Imitation(self.found(how, fix), pair.expected.clamp(low, high), slack)

    def _step(self, pair: Pair) -> float:
        """The widest step of which all of y's sampled values are multiples, or 0."""
        levels = np.unique(abs(as_floats(pair.seen.alignment.sample[1])))
        if len(levels) > len(self._STEPS) + 1 or not np.isfinite(levels).all():
            return 0.0
        levels, steps = levels[levels > 0], levels.max() / self._STEPS[:, None]
        play = max(pair.seen.unit, torch.finfo(torch.float32).eps) * levels
        on_grid = (abs(levels - np.round(levels / steps) * steps) <= play).all(axis=1)
        bits = np.log2(steps / (2 * play[:-1])).clip(0).sum(axis=1)
        return float(steps[on_grid & (bits > self._CERTAIN_BITS)].max(initial=0))

    @staticmethod
    def _widest_stair(pair: Pair) -> float:
        """The widest range of x that gives one y in the worst group, short of y's limits."""
        x, y = pair.worst_values
        return max((np.ptp(x[y == level]) for level in np.unique(y)[1:-1]), default=0.0)


class Unwritten(Cause):
    name = "unwritten"
    known_for = "GPU kernels that launch too few blocks, and layers that an export skips"

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        x, y = pair.worst_values
        if not np.isfinite(pair.formula.var[pair.worst]):
            return  # x has a NaN or an infinity there, and y was most likely cleaned of them.
        error = abs(y - as_floats(pair.expected_at(pair.worst, torch.tensor(x))))
        if not (wrong := np.flatnonzero(~(error <= pair.allowed[pair.worst]))).size:
            return
        filler, is_input = float(y[wrong[0]]), bool((y[wrong] == x[wrong]).all())
        stale = np.isclose(y, x if is_input else filler, 0, 0, equal_nan=True)
        plausible = is_input or self._is_filler(pair, filler, stale)
        if not (plausible and self._is_regular(pair, stale, wrong)):
            return
        unwritten = (
            pair.y.isnan() if np.isnan(filler) else pair.y == (pair.x if is_input else filler)
        )
        everything, total = bool(unwritten.all()), int(unwritten.count_nonzero())
        if is_input and everything:
            how = "y is x itself, so nothing was normalized"
            fix = "y = norm(x)  # Keep the result, since the layer doesn't work in place."
        else:
            content = "still hold x" if is_input else f"are {number(filler)}"
            how = f"{count(total, 'value')} of {pair.y.numel():,} {content}, as if never written"
            fix = "blocks = math.ceil(x.numel() / block_size)  # Launch enough for every value."
        output = pair.y.to(pair.x.dtype).where(unwritten, pair.expected)
        if is_input or not everything:  # Too many faults give a blank y to name one.
            yield Imitation(self.found(how, fix), output)

    @staticmethod
    def _is_regular(pair: Pair, stale: Array, wrong: Array) -> bool:
        """Whether the places are one run, or the same in every group, and so don't follow x."""
        anywhere = pair.errors.by_position[pair.places] > 0
        shared = (pair.errors.wrong > 0).sum() > 1 and stale[anywhere].all()
        return bool(shared or stale[wrong[0] : wrong[-1] + 1].all())

    @staticmethod
    def _is_filler(pair: Pair, value: float, stale: Array) -> bool:
        """Whether a buffer may have held this value. Bad statistics give whole groups NaN or β."""
        if np.isnan(value):
            return bool(stale.sum() > 1 and (pair.errors.nans % pair.seen.size).any())
        if any(Overflow().formulas(pair.formula, pair.seen)) or pair.resembles(pair.sample.relu()):
            return False  # These account for the very values that are blank.
        is_bias = abs(value - pair.formula.bias[pair.worst]) <= pair.allowed[pair.worst]
        return value == 0 or (np.isfinite(value) and stale.sum() > 3 and not is_bias)

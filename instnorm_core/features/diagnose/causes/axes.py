"""Causes that mix up which values belong to a group."""

from collections.abc import Iterator
from math import prod

import numpy as np
from torch import Tensor

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Code
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.measure.statistics import pooled_stats
from instnorm_core.norm.normalization import Stats

Order = tuple[int, ...]


class ChannelsLast(Cause):
    name = "channels_last"
    known_for = "Keras, TensorFlow, Flax and MLX, which keep the channels last"

    def alignments(self, x: Tensor, y: Tensor, code: Code) -> Iterator[Alignment]:
        last, batched = code.case.channels_last, code.case.layout.batched
        (right, other), (ours, theirs) = (-1, 1) if last else (1, -1), code.channel_axes
        end = "first" if last else "last"
        moved = x.movedim(right, other).shape
        if y.shape == moved or (y.shape == x.shape and x.shape[right] > 1):
            # A buffer in the other order may have been given x's shape.
            reshape = "" if y.shape == moved else f".reshape{tuple(moved[not batched :])}"
            fix = f"y = {code.moved(f'y{reshape}', theirs, ours)}"
            found = self.found(f"y has its channels {end}", fix)
            yield Alignment.along(x.movedim(right, 1), y.reshape(moved).movedim(other, 1), found)
        if x[0].numel() == x.shape[other]:
            return  # With that axis for the channels, a group would have one value.
        how = f"x's {'last axis' if other == -1 else 'first axis'} was taken for the channels"
        how = how.replace("first axis", "second axis") if batched else how
        call = f"norm({code.moved('x', ours, theirs)})"
        hint = f"  # If x has its channels {end}, pass channels_last={not last} instead."
        if y.shape == x.shape:
            found = self.found(how, f"y = {code.moved(call, theirs, ours)}{hint}")
            yield Alignment.along(x.movedim(other, 1), y.movedim(other, 1), found, regrouped=True)
        if y.shape == x.movedim(other, right).shape:
            found = self.found(f"{how}, and y has them moved", f"y = {call}{hint}")
            yield Alignment.along(x.movedim(other, 1), y.movedim(right, 1), found, regrouped=True)


class MemoryOrder(Cause):
    name = "memory_order"
    known_for = "kernels that ignore strides, and a view or reshape in place of a permute"

    def alignments(self, x: Tensor, y: Tensor, code: Code) -> Iterator[Alignment]:
        layout, channel = code.case.layout, -1 if code.case.channels_last else 1
        letters = f"NC{layout.axes[-layout.dims :]}"
        letters = f"N{letters[2:]}C" if code.case.channels_last else letters
        skip = int(not layout.batched)

        def aligned(x: Tensor, y: Tensor, how: str, fix: str) -> Alignment:
            """Each comes in an order of its own, and only then takes x's shape."""
            if channel == -1:
                x, y = (part.reshape(shape).movedim(-1, 1) for part in (x, y))
            return Alignment(x, y, (layout.samples, layout.channels), self.found(how, fix))

        shape = x.shape
        for order in self._orders(x.ndim, channel, layout.batched):
            back, stored = tuple(map(int, np.argsort(order))), x.permute(order).shape
            ours, theirs = letters[skip:], "".join(letters[axis] for axis in order[skip:])
            to, fro = (tuple(axis - skip for axis in axes[skip:]) for axes in (order, back))
            if y.shape in (shape, stored):
                reshape = "" if y.shape == stored else f".reshape{tuple(stored[skip:])}"
                how = f"y's values are in {theirs} order, not {ours}"
                fix = f"y = {code.permuted(f'y{reshape}', fro)}"
                yield aligned(x, y.reshape(stored).permute(back), how, fix)
            if y.shape != shape:
                continue
            how = f"y was written in {ours} order, into memory that is read as {theirs}"
            fix = f"y = {code.permuted('y', to)}.reshape{tuple(shape[skip:])}"
            yield aligned(x, y.permute(order), how, fix)
            how = f"x was stored as {theirs}, and its memory was read as {ours}"
            fix = "y = norm(x.contiguous())  # And reorder axes with permute, never with view."
            yield aligned(x.permute(order), y, how, fix)
            yield aligned(x.permute(order), y.permute(order), how, fix)
            how = f"x is stored as {ours}, and its memory was read as {theirs}"
            fix = f"y = norm(x.permute{to}.contiguous().permute{fro})"
            misread = x.reshape(stored).permute(back)
            yield aligned(misread, y, how, fix)
            yield aligned(misread, y.reshape(stored).permute(back), how, fix)

    @staticmethod
    def _orders(rank: int, channel: int, batched: bool) -> list[Order]:
        """Channels at the other end, spatial axes swapped, column-major, and N and C swapped."""
        axes = list(range(1, rank))
        spatial = axes[1:] if channel == 1 else axes[:-1]
        orders = [(0, *spatial, 1) if channel == 1 else (0, rank - 1, *spatial)]
        for swapped in (spatial[::-1], spatial[:-2] + spatial[-2:][::-1]):
            orders.append((0, 1, *swapped) if channel == 1 else (0, *swapped, rank - 1))
        orders += [(*axes[::-1], 0), (1, 0, *axes[1:])] if batched else [(0, *axes[::-1])]
        return [order for order in dict.fromkeys(orders) if order != (0, *axes)]


class WrongAxes(Cause):
    name = "wrong_axes"
    known_for = "another norm in its place, keras-contrib's default axis=None, or a lost batch axis"

    def alignments(self, x: Tensor, y: Tensor, code: Code) -> Iterator[Alignment]:
        if y.shape != x.shape:
            return
        layout = code.case.layout
        if code.case.channels_last:
            x, y = x.movedim(-1, 1), y.movedim(-1, 1)
        letters, spatial = f"NC{layout.axes[-layout.dims :]}", range(2, x.ndim)
        choices: dict[Order, str] = {(1,): "across the channels, at each position"}
        for axes in (*(spatial[i:] for i in range(1, layout.dims)), *((a,) for a in spatial[:-1])):
            choices[tuple(axes)] = f"over {' and '.join(letters[axis] for axis in axes)} alone"
        if layout.dims > 1 and not layout.batched:
            choices[tuple(spatial[1:])] += ", as when x is read as batched"
        for over, how in choices.items():
            size = prod(x.shape[axis] for axis in over)
            if 2 < size < x[0].numel():  # Any two values lie on a line.
                ends = tuple(range(-len(over), 0))
                found = self.found(f"statistics were taken {how}", code.statistics)
                groups = len(x), x[0].numel() // size
                per_channel = 0 if 1 in over else layout.group_size // size
                views = x.movedim(over, ends), y.movedim(over, ends)
                yield Alignment(*views, groups, found, per_channel)

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        if not (formula.size and seen.alignment.has_channels):
            return
        if MemoryOrder.name in seen.alignment.findings:  # Shared statistics hide the order.
            return
        samples, channels = seen.alignment.groups
        if channels > seen.code.case.layout.channels == 1:
            return  # Pooling the pieces of one channel makes tiles.

        blocks = {
            (samples, channels): "one mean and one variance served the whole tensor",
            (samples, 1): "statistics were shared across the batch, as in BatchNorm",
            (1, channels): "all channels shared their statistics, as in LayerNorm or a batch read "
            "as unbatched",
        }
        for across in range(2, channels // 2 + 1):
            if channels % across == 0:
                how = f"as in GroupNorm with {channels // across} groups"
                blocks[1, across] = f"channels shared statistics, {how}"
        blocks.pop((1, 1), None)
        own, fix = Stats(seen.all_fits.mean, seen.all_fits.var), seen.code.statistics
        for (down, across), how in blocks.items():
            mean, var = map(seen.pick, pooled_stats(own, down, across))
            yield self.changed(
                formula, how, fix, mean=mean, var=var, size=seen.size * down * across
            )
        if samples > 1:
            how = "every sample was normalized with the first sample's statistics"
            mean, var = (seen.pick(part[:1]) for part in own)
            yield self.changed(formula, how, fix, mean=mean, var=var, rare=True)

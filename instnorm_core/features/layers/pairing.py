"""Which layer of one run is which layer of another. Names and order may both differ."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.models.run import Call

PairedBy = Literal["input", "parameters", "name", "order"]

MAX_LAYERS = 4096  # Every layer of one run is held against every layer of the other.
_SAMPLED = 256  # Values that stand for a tensor.
_SAME = 0.02  # The relative distance up to which two samples count as one. bfloat16 stays below it.


class Pair(NamedTuple):
    """One layer in both runs, and the evidence that it is the same layer."""

    expected: Call
    got: Call
    by: PairedBy

    @property
    def same_size(self) -> bool:
        """Whether each value of one input has a partner in the other."""
        a, b = self.expected.layout, self.got.layout
        alike = (a.samples, a.group_size) == (b.samples, b.group_size)
        return alike or self.expected.input.shape == self.got.input.shape


def pair_layers(expected: Sequence[Call], got: Sequence[Call]) -> list[Pair]:
    """The layers that can be paired, in the order of `expected`.

    Each step pairs what it can among the layers that earlier steps left. Order decides last, and
    only among layers of which both runs have equally many.
    """
    if (most := max(len(expected), len(got))) > MAX_LAYERS:
        raise InstNormError(
            f"A comparison takes up to {MAX_LAYERS:,} layers in each run, but one has {most:,}. "
            "Capture fewer with layers=."
        )
    steps: list[tuple[PairedBy, Callable[[Call], Hashable], Callable[[Call], Tensor] | None]] = [
        ("input", lambda call: call.input.shape, _input_sample),
        ("parameters", _parameter_count, _parameter_sample),
        ("name", lambda call: call.name, None),
        ("order", lambda call: call.input.shape, None),
        ("order", lambda call: (call.layout.channels, call.layout.size), None),
        ("order", lambda call: call.layout.channels, None),
    ]
    pairs: dict[Call, Pair] = {}
    for evidence, key, sample in steps:
        taken = {call for pair in pairs.values() for call in (pair.expected, pair.got)}
        alike = defaultdict[Hashable, tuple[list[Call], list[Call]]](lambda: ([], []))
        for side, calls in enumerate((expected, got)):
            for call in calls:
                if call not in taken and (kind := key(call)) is not None:
                    alike[kind][side].append(call)
        for ours, theirs in alike.values():
            found = _by_sample(ours, theirs, sample) if sample else _in_order(ours, theirs)
            pairs |= {a: Pair(a, b, evidence) for a, b in found if _comparable(a, b)}
    return [pairs[call] for call in expected if call in pairs]


def _comparable(expected: Call, got: Call) -> bool:
    """Whether their groups correspond. One whole sample corresponds to a batch of its tiles."""
    a, b = expected.layout, got.layout
    tiled = a.group_size != b.group_size and 1 in (a.samples, b.samples)
    alike = a.channels == b.channels and (a.samples == b.samples or tiled)
    return alike or expected.input.shape == got.input.shape


def _in_order(ours: list[Call], theirs: list[Call]) -> Iterator[tuple[Call, Call]]:
    if len(ours) == len(theirs):
        yield from zip(ours, theirs, strict=True)


def _by_sample(
    ours: list[Call], theirs: list[Call], sample: Callable[[Call], Tensor]
) -> Iterator[tuple[Call, Call]]:
    """The pairs whose samples are the same, where no third layer has that sample too."""
    if ours and theirs:
        a, b = (torch.stack([*map(sample, calls)]).nan_to_num(0, 0, 0) for calls in (ours, theirs))
        same = torch.cdist(a, b) <= _SAME * (a - a.mean(1, keepdim=True)).norm(dim=1, keepdim=True)
        same &= (same.sum(0, keepdim=True) == 1) & (same.sum(1, keepdim=True) == 1)
        yield from ((ours[i], theirs[j]) for i, j in same.nonzero().tolist())


def _input_sample(call: Call) -> Tensor:
    values = call.input.flatten()
    return values[:: len(values) // _SAMPLED | 1][:_SAMPLED].double()  # Odd steps skip no column.


def _parameters(call: Call) -> list[np.ndarray]:
    layer = call.layer
    return [p.ravel() for p in (layer.weight, layer.bias, *(layer.running or ())) if p is not None]


def _parameter_count(call: Call) -> int | None:
    """None where the parameters say nothing, such as a fresh layer's ones and zeros."""
    parameters = _parameters(call)
    return sum(map(len, parameters)) if any((p != p[0]).any() for p in parameters) else None


def _parameter_sample(call: Call) -> Tensor:
    values = torch.from_numpy(np.concatenate(_parameters(call)))
    return values[:: len(values) // _SAMPLED | 1]

"""The inputs on which `verify` calls a function. Each is designed to provoke one kind of fault."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.formats import Array

Shapes = tuple[tuple[int, ...], ...]  # The spatial axes in 1d, 2d and 3d.

_SHORT: Shapes = ((5,), (2, 3), (2, 2, 3))
_ODD: Shapes = ((37,), (13, 11), (7, 5, 9))
_SQUARE: Shapes = ((16,), (8, 8), (4, 4, 4))
_LONG: Shapes = ((70_001,), (263, 269), (37, 41, 47))  # More values than float16 can count.
_MOST_VALUES = 2**21
_OFFSETS = {2: 20, 4: 1e3, 8: 1e6}  # In spreads, by the dtype's bytes. Each leaves some digits.


def _plain(x: Array, eps: float, dtype: torch.dtype) -> Array:
    return x


def _near_eps(x: Array, eps: float, dtype: torch.dtype) -> Array:
    smallest = 16 * torch.finfo(dtype).tiny  # So that the values themselves aren't subnormal.
    return x * max((eps or 1e-5) ** 0.5, smallest)


def _constant(x: Array, eps: float, dtype: torch.dtype) -> Array:
    x[:, ::2] = x[:, ::2].max(tuple(range(2, x.ndim)), keepdims=True)
    x[0, 0] = 0
    return x


def _padded(x: Array, eps: float, dtype: torch.dtype) -> Array:
    x[1:, ..., -x.shape[-1] // 3 :] = 0
    return x


def _strided(x: Tensor) -> Tensor:
    """Every other value of a larger buffer."""
    return torch.stack([torch.full_like(x, 99), x], dim=-1)[..., 1]


class Design(NamedTuple):
    """`values` changes groups that each have a mean and a spread near 1 of their own."""

    name: str
    samples: int
    channels: int
    spatial: Shapes
    values: Callable[[Array, float, torch.dtype], Array] = _plain
    memory: str = "contiguous"
    gradient: bool = True  # Where values cancel, torch's own gradient is mostly rounding.

    def shape(self, dims: int, channels: int) -> tuple[int, ...]:
        """With very many channels, a long group is shortened to keep the tensor small."""
        first, *rest = self.spatial[dims - 1]
        values = self.samples * channels * first * prod(rest)
        return self.samples, channels, max(2, first // -(-values // _MOST_VALUES)), *rest

    def input(self, shape: tuple[int, ...], eps: float, dtype: torch.dtype) -> Tensor:
        """Contiguous and channels-first, and the same every time."""
        rng, groups = np.random.default_rng(shape), (*shape[:2], 1)
        noise = rng.standard_normal((*shape[:2], prod(shape[2:])))
        noise = (noise - noise.mean(2, keepdims=True)) / noise.std(2, keepdims=True)
        x = (noise + rng.uniform(-1.5, 1.5, groups)) * 3 ** rng.uniform(-1, 1, groups)
        return torch.from_numpy(self.values(x.reshape(shape), eps, dtype)).to(dtype)

    def stored(self, x: Tensor, channels_last: bool) -> Tensor:
        """A copy of a channels-first x, with the axes and the memory that the function gets."""
        given = x.movedim(1, -1) if channels_last else x
        if self.memory == "strided":
            return _strided(given.contiguous())
        moved = (-1, 1) if channels_last else (1, -1)
        axes = {"contiguous": (0, 0), "transposed": (-1, -2), "channels moved": moved}[self.memory]
        copy = given.movedim(*axes).clone(memory_format=torch.contiguous_format)
        return copy.movedim(*axes[::-1])


PROBE = Design(
    "spreads from near √ε to far above it",
    4,
    3,
    _ODD,
    lambda x, eps, dtype: np.concatenate([x[:2], _near_eps(x[2:], eps, dtype) * 2]),
)
# Without ε this is 0 / 0, which has no right answer.
CONSTANT = Design("constant groups", 3, 4, _SHORT, _constant, gradient=False)
DESIGNS = (
    Design("one sample", 1, 2, _SHORT),
    Design("a batch", 3, 4, _SHORT),
    Design("spreads near √ε", 3, 4, _SHORT, _near_eps),
    CONSTANT,
    Design("one channel", 2, 1, _ODD),
    Design("groups of odd sizes", 2, 3, _ODD),
    Design("equal sides", 4, 4, _SQUARE),
    Design("many channels", 2, 67, _SHORT),
    Design("many samples", 35, 2, _SHORT),
    Design("zeros at the end", 2, 3, _ODD, _padded),
    Design(
        "a large offset",
        2,
        4,
        _ODD,
        lambda x, _, dtype: x + _OFFSETS[dtype.itemsize],
        gradient=False,
    ),
    Design("values in the hundreds", 2, 3, _ODD, lambda x, *_: 300 * x),
    Design("every other value of a buffer", 2, 3, _ODD, memory="strided"),
    Design("a transposed view", 2, 3, _ODD, memory="transposed"),
    Design("the channels at the other end in memory", 2, 3, _ODD, memory="channels moved"),
    PROBE,
    Design("long groups", 1, 2, _LONG, lambda x, *_: x + 2),
)

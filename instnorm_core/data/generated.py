"""Seeded tensors, each made to show one thing. They are made on the host, for any device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import SFC64, Generator
from torch import Tensor

from instnorm_core.data.photos import photo_rows
from instnorm_core.kernels.chunks import Chunk, chunks, in_threads
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout, require_within_limit

# A recipe reshapes a chunk of standard normal noise in place. Each of the chunk's groups has a row
# of `traits`, uniform in [0, 1), which is the same in every piece of a long group.
Recipe = Callable[[Array, Array, Chunk, Layout, torch.dtype], None]
_TRAITS = 8


def _varied(x: Array, traits: Array, chunk: Chunk, layout: Layout, _: torch.dtype) -> None:
    """A wave under the noise gives each group a picture, and a distribution, of its own."""
    x *= 0.15 + 0.5 * traits[:, [2]]
    position = np.arange(chunk.columns.start, chunk.columns.stop, dtype=np.int32)
    phase = 6.3 * traits[:, [3]]
    for axis, size in enumerate(reversed(layout.spatial)):
        above = position // size
        along = (position - above * size).astype(np.float32)
        phase = phase + (traits[:, [4 + axis]] * 14 - 7 + 4 * (axis == 0)) / size * along
        position = above
    x += 1.2 * np.sin(phase, out=phase)
    x *= 0.3 * 7 ** traits[:, [1]]
    x += 10 * traits[:, [0]] - 5


def _normal(*_: object) -> None:
    """The noise as it is."""


def _skewed(x: Array, traits: Array, *_: object) -> None:
    x *= 0.4 + 0.5 * traits[:, [2]]
    np.exp(x, out=x)
    x *= 0.5 + 2 * traits[:, [1]]
    x += 6 * traits[:, [0]] - 3


def _outliers(x: Array, traits: Array, chunk: Chunk, *_: object) -> None:
    """One value in 500, and at least one, in every other group."""
    rows = np.arange(chunk.rows.start % 2, len(x), 2)[:, None]
    first = (traits[rows, 2] * min(500, x.shape[1])).astype(int)
    columns = np.minimum(first + np.arange(0, x.shape[1], 500), x.shape[1] - 1)
    x[rows, columns] = np.copysign(30 + 70 * traits[rows, 1], traits[rows, 0] - 0.3)


def _offset(x: Array, traits: Array, _chunk: Chunk, _layout: Layout, dtype: torch.dtype) -> None:
    """An offset of 10,000, or less where the dtype could no longer tell the values apart."""
    x += min(10_000, round(0.25 / torch.finfo(dtype).eps)) + 4 * traits[:, [0]]


def _constant(x: Array, traits: Array, chunk: Chunk, layout: Layout, _: torch.dtype) -> None:
    """Channels take turns: constant, a variance near the default eps, and ordinary."""
    channel = np.arange(chunk.rows.start, chunk.rows.stop)[:, None] % layout.channels
    x *= np.choose(channel % 3, [0, 0.001 * 8 ** traits[:, [1]], 1])
    x += 4 * traits[:, [0]] - 2


_RECIPES: dict[str, Recipe] = {
    "varied groups": _varied,
    "standard normal": _normal,
    "skewed": _skewed,
    "outliers": _outliers,
    "large offset": _offset,
    "constant channels": _constant,
}
PHOTOS = "sample photos"
KINDS = (*_RECIPES, PHOTOS)


def generate(kind: str, layout: Layout, seed: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A CPU tensor of one of the `KINDS`."""
    require_within_limit(layout.shape)
    if kind == PHOTOS:
        return torch.from_numpy(photo_rows(layout, seed)).to(dtype).reshape(layout.shape)
    x = np.empty((layout.groups, layout.group_size), np.float32)

    def fill(chunk: Chunk) -> None:
        noise = Generator(SFC64([seed, chunk.rows.start, chunk.piece + 1]))
        noise.standard_normal(dtype=np.float32, out=x[chunk.where])
        _RECIPES[kind](x[chunk.where], _traits(seed, chunk.rows), chunk, layout, dtype)

    in_threads(fill, chunks(*x.shape))
    return torch.from_numpy(x).to(dtype).reshape(layout.shape)


def _traits(seed: int, rows: slice) -> Array:
    traits = Generator(SFC64([seed, rows.start, 0])).random(
        (rows.stop - rows.start, _TRAITS), np.float32
    )
    # Means and spreads step by irrational numbers, so that even two groups differ visibly.
    steps = np.arange(rows.start + 1, rows.stop + 1)[:, None] * [0.618034, 0.414214]
    steps += Generator(SFC64(seed)).random(2)
    traits[:, :2] = steps - np.floor(steps)
    return traits

"""An input on which no two causes look alike."""

import io

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout, layout_of

_SAMPLES = 4
_SPATIAL = {1: (7,), 2: (2, 5), 3: (2, 2, 3)}
_SPREADS = (1.0, 0.003, 8.0, 0.03)  # From near √ε to far above it.


def probe(
    shape: tuple[int, ...],
    *,
    batched: bool = True,
    channels_last: bool = False,
    keep_shape: bool = False,
) -> Array:
    """A float32 input for a layer that takes `shape`, to run through the other implementation.

    Its groups are short, so that an unbiased variance shows. Their spreads run from near √ε to far
    above it, and differ between the samples of a channel, unlike any γ or fixed statistics.

    Args:
        shape: The shape of the layer's usual input.
        batched: Whether that shape has a batch axis.
        channels_last: Whether it has the channels last.
        keep_shape: Give the probe exactly that shape, for a model whose shapes are fixed.
    """
    layout = layout_of(tuple(shape), batched, channels_last)
    if not keep_shape:
        leading = (_SAMPLES,) * batched
        layout = layout_of((*leading, layout.channels, *_SPATIAL[layout.dims]), batched)
    rng = np.random.default_rng(0)
    groups = (layout.samples, layout.channels, 1)
    turn = np.arange(layout.samples)[:, None, None] + np.arange(layout.channels)[:, None]
    spread = np.take(_SPREADS, turn, mode="wrap") * rng.uniform(0.7, 1.4, groups)
    x = rng.standard_normal((*groups[:2], layout.group_size), np.float32)
    x += rng.uniform(-1.5, 1.5, groups)
    x *= spread
    x = x.reshape(layout.shape)
    return np.moveaxis(x, int(batched), -1).copy() if channels_last else x


def probe_file(layout: Layout, *, keep_shape: bool, channels_last: bool) -> io.BytesIO:
    x = probe(layout.shape, batched=layout.batched, keep_shape=keep_shape)
    np.save(
        file := io.BytesIO(), np.moveaxis(x, int(layout.batched), -1).copy() if channels_last else x
    )
    return file

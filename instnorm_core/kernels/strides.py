"""Getting a CPU tensor's values into row-major order."""

import numpy as np
from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES, in_threads
from instnorm_core.kernels.compiler import kernel
from instnorm_core.kernels.formats import Array, as_tensor, stored
from instnorm_core.kernels.outputs import allocate

_BLOCK_VALUES = 8192  # What the first-level cache holds.


def contiguous(x: Tensor) -> Tensor:
    """`x.contiguous()`, but several times faster for large channels-last input on the CPU."""
    if x.is_contiguous():
        return x
    if not (
        x.is_cpu and x.ndim > 1 and x.numel() > CHUNK_VALUES and x.movedim(1, -1).is_contiguous()
    ):
        return x.contiguous()
    samples, channels = x.shape[:2]
    source = stored(x.movedim(1, -1)).reshape(samples, -1, channels)
    target = allocate((samples, channels, source.shape[1]), source.dtype)
    step = max(1, CHUNK_VALUES // channels)
    pixels = samples * source.shape[1]
    in_threads(
        lambda start: _transpose(source, target, start, min(start + step, pixels)),
        range(0, pixels, step),
    )
    return as_tensor(target.reshape(x.shape), x.dtype)


@kernel
def _transpose(source: Array, target: Array, start: int, stop: int) -> None:
    """Move pixels `start` to `stop`, counted across samples, a cache-sized block at a time."""
    _, pixels, channels = source.shape
    while start < stop:
        sample, first = divmod(start, pixels)
        count = min(max(16, _BLOCK_VALUES // channels), pixels - first, stop - start)
        for channel in range(channels):
            for i in range(count):
                pixel = np.uint64(first + i)
                target[sample, channel, pixel] = source[sample, pixel, channel]
        start += count

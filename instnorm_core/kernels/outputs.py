"""Memory for results. It is reused, since faulting in new pages takes as long as filling them."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from instnorm_core.kernels.formats import Array

_CACHE_LINE_BYTES = 64
_ALIGNED_BYTES = 2**18  # Below this, aligning an array takes longer than it saves.
_REUSED_BYTES = range(2**24, 2**28 + 1)  # malloc reuses smaller blocks by itself.

_spare: deque[Array] = deque(maxlen=1)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array. It reuses the last large one that was freed, if that has the same size."""
    values = math.prod(shape)
    size = values * dtype.itemsize
    if size < _ALIGNED_BYTES:
        return np.empty(shape, dtype)
    memory = _memory(size + _CACHE_LINE_BYTES)
    # Through a memoryview, so that views keep `lease` alive: NumPy would link them to `memory`.
    lease = np.frombuffer(memory.data, dtype, values, -memory.ctypes.data % _CACHE_LINE_BYTES)
    if size in _REUSED_BYTES:
        weakref.finalize(lease, _spare.append, memory).atexit = False  # At exit it is still in use.
    return lease.reshape(shape)


def _memory(size: int) -> Array:
    """From NumPy, which asks for huge pages. torch doesn't, and has many more page faults."""
    with suppress(IndexError):
        if size >= _REUSED_BYTES.start and len(spare := _spare.pop()) == size:
            return spare
    return np.empty(size, np.uint8)

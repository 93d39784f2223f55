"""Memory to put results in. Fresh pages cost as much as the kernel that fills them."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from instnorm_core.kernels.formats import Array

_CACHE_LINE_BYTES = 64
_ALIGNED_BYTES = 2**18
_REUSED_BYTES = range(2**24, 2**28 + 1)  # malloc reuses smaller blocks by itself.

_spare: deque[Array] = deque(maxlen=1)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array, in the memory of the last large one if that is dropped and fits exactly."""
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
    """NumPy asks for huge pages, where torch's large outputs pay for many more page faults."""
    with suppress(IndexError):
        if size >= _REUSED_BYTES.start and len(spare := _spare.pop()) == size:
            return spare
    return np.empty(size, np.uint8)

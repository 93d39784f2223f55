"""Numba's settings, in one place.

Kernels are serial and release the GIL; `chunks` spreads them over threads. Numba's own
`parallel=True` can abort the process when two threads call it at once, as Streamlit's do.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, fastmath: set[str], *, inline: bool) -> F:
    jit: Any = partial(numba.njit, nogil=True, error_model="numpy", fastmath=fastmath)
    try:
        return cast(F, jit(function, forceinline=inline, cache=not inline))
    except RuntimeError:  # No folder is writable, so every process compiles afresh.
        return cast(F, jit(function, forceinline=inline))


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    return _compile(function, {"contract"}, inline=False)


def inline(function: F) -> F:
    """Compile a step of a kernel."""
    return _compile(function, {"contract"}, inline=True)


def summation(function: F) -> F:
    """Compile a step whose additions may be reordered, which lets its sums vectorize."""
    return _compile(function, {"contract", "reassoc"}, inline=True)


def warm_up() -> None:
    """Numba sets itself up on its first call, for half a second. This makes that call."""
    inline(lambda: None)()


@contextmanager
def announcing(say: Callable[[str], None]) -> Iterator[None]:
    """Tell `say` the name of each kernel that this thread has to compile."""
    token = _audience.set(say)
    try:
        yield
    finally:
        _audience.reset(token)


class _Announcer(event.Listener):
    depth = 0  # Numba compiles under one lock, so threads don't interleave here.

    def on_start(self, started: Any) -> None:
        if not self.depth and (say := _audience.get()):
            say(started.data["dispatcher"].py_func.__name__.lstrip("_"))
        self.depth += 1

    def on_end(self, ended: Any) -> None:
        self.depth = max(0, self.depth - 1)


_audience: ContextVar[Callable[[str], None] | None] = ContextVar("audience", default=None)
event.register("numba:compile", _Announcer())

# A process that is forked while another thread compiles would wait for Numba's lock forever.
if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

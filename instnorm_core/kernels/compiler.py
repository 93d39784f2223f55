"""Numba's settings, in one place.

Kernels are serial and release the GIL; `tiles` spreads them over threads. Numba's own
`parallel=True` can abort the process when two threads call it at once, as Streamlit's do.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, fastmath: set[str], *, inline: bool) -> F:
    options: Any = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": fastmath,
        "forceinline": inline,
    }
    try:
        return cast(F, numba.njit(cache=not inline, **options)(function))
    except RuntimeError:  # No folder is writable, so every process compiles afresh.
        return cast(F, numba.njit(**options)(function))


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    return _compile(function, {"contract"}, inline=False)


def inline(function: F) -> F:
    """Compile a step of a kernel."""
    return _compile(function, {"contract"}, inline=True)


def summation(function: F) -> F:
    """Compile a step whose additions may be reordered, which lets its sums vectorize."""
    return _compile(function, {"contract", "reassoc"}, inline=True)

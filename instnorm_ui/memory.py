"""One memory budget for all visitors: their uploads, and one case for each tab."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock, RLock
from typing import Protocol
from weakref import WeakSet

import psutil
import torch

from instnorm_core.data.files import Loaded
from instnorm_core.data.settings import Settings
from instnorm_core.errors import InstNormError
from instnorm_core.norm.case import Case

BUDGET_VARIABLE = "INSTNORM_MEMORY_GB"
_LARGE_BYTES = 250e6
_KEPT_SHARE = 0.5  # Of the budget, what all tabs' cases may hold together.
# A container's limit, under cgroup versions 2 and 1.
_LIMIT_FILES = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]


class Stored(Protocol):
    @property
    def nbytes(self) -> int: ...


class CaseHolder:
    """A tab's case. Another visitor's request may empty it, and then it is built again."""

    def __init__(self) -> None:
        self.held: tuple[Settings, Case] | None = None
        self.reserved = 0
        self.used = 0.0
        self.lock = Lock()
        with _lock:
            _holders.add(self)

    def case(self, settings: Settings) -> Case:
        self.used, held = time.monotonic(), self.held
        if held and held[0] == settings:
            return held[1]
        x = held[1].x if held and held[0].source == settings.source else None
        del held
        with _lock:
            make_room(settings.source.peak_bytes, "This tensor", replacing=self)
            self.reserved = settings.source.peak_bytes
        self.held = held = settings, settings.case(x)
        return held[1]

    def empty(self) -> None:
        held, reserved = self.held, self.reserved
        self.held, self.reserved = None, 0
        if held:
            held[1].forget()  # A finished page's callbacks may still refer to the case.
        del held
        if reserved > _LARGE_BYTES:
            gc.collect()

    @contextmanager
    def turn(self, needed: int, stop_if_stale: Callable[[], object]) -> Iterator[None]:
        """Wait for this tab's last run or, if many bytes are needed, for everyone's large runs.

        Streamlit starts a run for every change, at once. Waiting here lets it stop the ones that a
        later change has made stale before they compute anything.
        """
        lock = _large_turn if needed > _LARGE_BYTES else self.lock
        while not lock.acquire(timeout=0.05):
            stop_if_stale()
        try:
            stop_if_stale()
            yield
        finally:
            lock.release()


_uploads: WeakSet[Stored] = WeakSet()
_holders: WeakSet[CaseHolder] = WeakSet()
_lock = RLock()
_large_turn = Lock()
unpacking = Lock()  # One file at a time, so that two can't both be promised the same room.


def count_upload(upload: Stored) -> None:
    """Count it towards the budget for as long as it exists."""
    with _lock:
        _uploads.add(upload)


def make_room(needed: int, subject: str, replacing: CaseHolder | None = None) -> None:
    """Drop the longest unused cases until `needed` bytes fit, or refuse. Uploads always stay."""
    with _lock:
        stored = sum(upload.nbytes for upload in _uploads)
        cases = [_own_bytes(*held) for holder in _holders if (held := holder.held)]
        budget = _budget(in_use=stored + sum(cases))
        if needed > (room := budget - stored):
            share = f", of which uploads hold {stored / 1e9:.3g} GB" * (stored > budget / 100)
            raise InstNormError(
                f"{subject} needs about {needed / 1e9:.3g} GB of memory, but the budget is "
                f"{budget / 1e9:.3g} GB{share}. {'Remove an upload, use' if share else 'Use'} a "
                f"smaller shape or a 16-bit dtype, or start the server with a larger "
                f"{BUDGET_VARIABLE}."
            )
        if replacing:
            replacing.empty()
        for holder in sorted(_holders, key=lambda holder: holder.used):
            kept = sum(other.reserved for other in _holders)
            # A small request doesn't cost another visitor a large case that fits.
            if kept + needed > room or (kept > room * _KEPT_SHARE and holder.reserved < kept):
                holder.empty()


def ran_out(error: BaseException) -> bool:
    """torch reports a failed CPU allocation as a plain RuntimeError."""
    phrases = "allocate memory", "out of memory", "not enough memory"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )


def _own_bytes(settings: Settings, case: Case) -> int:
    """What dropping a case frees. An input that is the loaded tensor itself would stay."""
    data = settings.source.data
    shared = isinstance(data, Loaded) and data.tensor.data_ptr() == case.x.data_ptr()
    return case.host_bytes - shared * case.x.nbytes


def setting(variable: str, unit: str) -> float | None:
    """A positive number from the environment, if it is set there."""
    if not (text := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise InstNormError(f"{variable} takes a positive number of {unit}, but is {text!r}. Try 8.")


def _budget(in_use: int) -> float:
    gigabytes = setting(BUDGET_VARIABLE, "gigabytes")
    return gigabytes * 1e9 if gigabytes else _free_bytes() + in_use


def _free_bytes() -> int:
    """What the machine has free or, if that is less, what the container's limit leaves us."""
    free = [psutil.virtual_memory().available]
    for file in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # Without a limit, it is missing or says "max".
            free.append(int(file.read_text()) - psutil.Process().memory_info().rss)
    return max(0, min(free))

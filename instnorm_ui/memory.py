"""One case for each visitor, within a memory budget that all visitors share."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from weakref import WeakSet

import psutil
import streamlit as st
import torch

from instnorm_core.data.settings import Settings, Source
from instnorm_core.errors import InstNormError
from instnorm_core.norm.case import Case

BUDGET_VARIABLE = "INSTNORM_MEMORY_GB"
_LARGE_BYTES = 250e6
_KEPT_SHARE = 0.5  # Of the budget, what all visitors' cases may hold together.


class Slot:
    """A visitor's case. Another visitor's request may empty it, and then it is built again."""

    def __init__(self) -> None:
        self.held: tuple[Settings, Case] | None = None
        self.reserved = 0
        self.used = 0.0
        self.turn = Lock()

    def case(self, settings: Settings) -> Case:
        self.used, held = time.monotonic(), self.held
        if held and held[0] == settings:
            return held[1]
        x = held[1].x if held and held[0].source == settings.source else None
        del held
        self._make_room(settings.source.peak_bytes)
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

    def _make_room(self, needed: int) -> None:
        with _slots_lock:
            cases = [held[1] for slot in _slots if (held := slot.held)]
            budget = require(needed, reclaimable=sum(case.host_bytes for case in cases))
            self.empty()
            for slot in sorted(_slots, key=lambda slot: slot.used):
                kept = sum(other.reserved for other in _slots)
                # A small request doesn't cost another visitor a large case that fits.
                if kept + needed > budget or (kept > budget * _KEPT_SHARE and slot.reserved < kept):
                    slot.empty()
            self.reserved = needed


_slots: WeakSet[Slot] = WeakSet()
_slots_lock = Lock()
_large_turn = Lock()


def own_slot() -> Slot:
    if "slot" not in st.session_state:
        st.session_state.slot = slot = Slot()
        with _slots_lock:
            _slots.add(slot)
    return st.session_state.slot  # type: ignore[no-any-return]


@contextmanager
def turn(source: Source) -> Iterator[None]:
    """Wait for this visitor's last run or, with a large tensor, for everyone's large runs.

    Streamlit starts a run for every change, at once. Waiting here lets it stop the ones that a
    later change has made stale before they compute anything.
    """
    lock = _large_turn if source.peak_bytes > _LARGE_BYTES else own_slot().turn
    while not lock.acquire(timeout=0.05):
        own_slot()  # Streamlit stops a stale run when it touches the session's state.
    try:
        own_slot()
        yield
    finally:
        lock.release()


def require(needed: int, reclaimable: int = 0) -> float:
    """Refuse a tensor that needs more bytes than the budget, or else return the budget."""
    if needed > (budget := _budget(reclaimable)):
        raise InstNormError(
            f"This tensor needs about {needed / 1e9:.3g} GB of memory, but the budget is "
            f"{budget / 1e9:.3g} GB. Use a smaller shape or a 16-bit dtype, or start the "
            f"server with a larger {BUDGET_VARIABLE}."
        )
    return budget


def ran_out(error: BaseException) -> bool:
    """torch reports a failed CPU allocation as a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and (
            "allocate memory" in str(error)
            or "out of memory" in str(error)
            or "not enough memory" in str(error)
        )
    )


def _budget(reclaimable: int) -> float:
    if not (setting := os.environ.get(BUDGET_VARIABLE)):
        return psutil.virtual_memory().available + reclaimable
    try:
        return float(setting) * 1e9
    except ValueError:
        raise InstNormError(
            f"{BUDGET_VARIABLE} takes a number of gigabytes, but is {setting!r}. Try 8."
        ) from None

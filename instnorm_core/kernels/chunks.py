"""Cutting a (groups, values) matrix into cache-sized chunks, and sharing them among threads.

The cut depends on the shape alone, so no result depends on the number of threads.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

import torch

CHUNK_VALUES = 2**18  # A megabyte of float32, which stays in a core's own cache.

Task = TypeVar("Task")
Result = TypeVar("Result")


class Chunk(NamedTuple):
    """Whole rows or, where a row is longer than a chunk, one piece of one row."""

    rows: slice
    columns: slice
    piece: int

    @property
    def where(self) -> tuple[slice, slice]:
        return self.rows, self.columns


def pieces(width: int) -> int:
    """Into how many chunks a row is cut."""
    return -(-width // CHUNK_VALUES)


@lru_cache(maxsize=64)
def chunks(height: int, width: int) -> tuple[Chunk, ...]:
    step = max(1, CHUNK_VALUES // width)
    return tuple(
        Chunk(slice(top, min(top + step, height)), slice(left, min(left + CHUNK_VALUES, width)), i)
        for top in range(0, height, step)
        for i, left in enumerate(range(0, width, CHUNK_VALUES))
    )


def row_blocks(height: int, width: int) -> list[slice]:
    """The same cut, for work that needs whole rows however long they are."""
    return [chunk.rows for chunk in chunks(height, min(width, CHUNK_VALUES))]


@lru_cache(maxsize=1)
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process. A forked copy has no threads, so its queue would only grow."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="instnorm")


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work(task)` for every task, on as many threads as torch is set to use."""
    queue = iter(range(len(tasks)))
    results: dict[int, Result] = {}

    def drain() -> None:
        for i in queue:
            results[i] = work(tasks[i])

    helpers = []
    with suppress(RuntimeError):  # The pool refuses work once the main thread has ended.
        for _ in range(min(torch.get_num_threads(), len(tasks)) - 1):
            helpers.append(_pool(os.getpid()).submit(drain))
    # The caller works too and waits only for helpers that started, so a small call never queues
    # behind a large one.
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[i] for i in range(len(tasks))]

"""Timing and tables."""

import statistics
import time
from collections.abc import Callable, Iterable


def milliseconds(calls: dict[str, Callable[[], object]], seconds: float = 0.3) -> dict[str, float]:
    """Each call's median time. They take turns, so that a noisy moment touches all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            time.sleep(0.05)  # The last library's idle threads spin for a while.
            call()
            end = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(values) for name, values in times.items()}


def heading(title: str, columns: Iterable[str]) -> None:
    columns = list(columns)
    print(f"\n### {title}\n")
    row(columns)
    row(["---"] * len(columns))


def row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float | int):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)

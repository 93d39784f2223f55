"""Large tensors on every page, ten visitors at once, and memory over many interactions."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from math import prod
from threading import Event, Thread

import numpy as np
import psutil
from playwright.sync_api import Browser, Page

from benchmarks.browser import PAGES, Visitor, query
from benchmarks.timing import heading, row
from tests.browser.driver import chromium, enter, go_to, npy, serve, settle, upload

LARGE = [(2, 32, 128, 128, 13), (2, 32, 128, 128, 128), (1024, 1024, 2), (1, 1, 100_000_000)]
TITLES = ["Groups", "Distributions", "Match", "Compare norms", "Train and eval", "Diagnose"]
VISITORS = 10
CROWD_SECONDS = 90
INTERACTIONS = 500


class PeakMemory(Thread):
    """A process's largest resident size, in GB, while the `with` block runs."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        self.process, self.done, self.gigabytes = psutil.Process(pid), Event(), 0.0

    def run(self) -> None:
        while not self.done.wait(0.01):
            self.gigabytes = max(self.gigabytes, self.process.memory_info().rss / 1e9)

    def __enter__(self) -> "PeakMemory":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()


def faults(page: Page) -> list[str]:
    return page.locator(
        "[data-testid=stException], [data-testid=stAlertContentError]"
    ).all_inner_texts()


def large_tensors(browser: Browser) -> None:
    pages = [page for page in PAGES if page != "by-hand"]
    columns = [
        "shape",
        *(f"/{page}" for page in pages),
        "a pick",
        "most kB",
        "peak GB",
        "with y uploaded",
        "4 × tensor + 1",
    ]
    heading("Large tensors: ms for a new seed", columns)
    seeds = count(1)
    for shape in LARGE:
        with serve() as server, PeakMemory(server.pid) as peak:
            visitor, runs = Visitor(browser, f"{server.url}/{query(shape)}"), []
            for title in TITLES:
                go_to(visitor.page, title)
                if title == "Diagnose":
                    alone = peak.gigabytes
                    visitor.give_output(shape)
                runs.append(visitor.change("Seed", next(seeds)))
                assert not faults(visitor.page), faults(visitor.page)
            go_to(visitor.page, "Groups")
            runs.append(visitor.change("Pick value", 1))
            visitor.page.close()
        times, sent = zip(*runs, strict=True)
        row([shape, *times, max(sent), alone, peak.gigabytes, 4 * 4 * prod(shape) / 1e9 + 1])


def wander(url: str, number: int) -> tuple[int, list[str]]:
    """One visitor. Its channel count is its own, so that anyone else's data would show."""
    rng, channels, problems, steps = random.Random(number), 11 + number, [], 0
    with chromium() as browser:
        page = Visitor(browser, f"{url}/?C={channels}").page
        if uploads := number % 2:
            upload(
                page,
                f"visitor{number}.npy",
                npy(np.random.default_rng(number).random((2, channels, 9, 9))),
            )
        end = time.monotonic() + CROWD_SECONDS
        while time.monotonic() < end:
            go_to(page, rng.choice(TITLES[:3]))
            enter(
                page,
                *(
                    ("Pick c", rng.randrange(channels))
                    if uploads
                    else (rng.choice("HW"), rng.randrange(2, 200))
                ),
            )
            steps += 2
            problems += faults(page)
            if f"= (2, {channels}, " not in page.get_by_test_id("stMain").inner_text():
                problems.append(f"visitor {number} doesn't see its own tensor")
    return steps, problems


def crowd() -> None:
    heading(f"{VISITORS} browsers for {CROWD_SECONDS} s", ["interactions", "problems", "peak GB"])
    with serve() as server, PeakMemory(server.pid) as peak, ThreadPoolExecutor(VISITORS) as pool:
        steps, problems = zip(
            *pool.map(wander, [server.url] * VISITORS, range(VISITORS)), strict=True
        )
    row([sum(steps), [problem for own in problems for problem in own] or "none", peak.gigabytes])


def neighbours_and_bursts(browser: Browser) -> None:
    columns = ["small alone", "small beside large", "large: one seed", "large: 20 seeds in a burst"]
    heading("Waiting, in ms", columns)
    with serve() as server:
        small = Visitor(browser, server.url)
        large = Visitor(browser, f"{server.url}/match{query(LARGE[1])}")
        alone = statistics.median(small.change("Seed", seed)[0] for seed in range(1, 6))
        field, beside = large.page.get_by_label("Seed", exact=True), []
        for seed in range(6, 11):
            field.fill(str(seed))
            field.press("Enter")
            beside.append(small.change("Seed", seed)[0])
            settle(large.page)
        single, _ = large.change("Seed", 11)
        for seed in range(12, 31):
            field.fill(str(seed))
            field.press("Enter")
        burst, _ = large.change("Seed", 31)
        row([alone, statistics.median(beside), single, burst])
        small.page.close()
        large.page.close()


def endurance(browser: Browser) -> None:
    marks = range(INTERACTIONS // 5, INTERACTIONS + 1, INTERACTIONS // 5)
    heading("Server memory in MB, by interactions so far", map(str, marks))
    with serve() as server:
        page, sizes = Visitor(browser, f"{server.url}/{query((4, 16, 64, 64))}").page, []
        field = page.get_by_label("Seed", exact=True)
        for step in range(1, INTERACTIONS + 1):
            if step % 20 == 0:
                go_to(page, TITLES[step // 20 % 5])
            field.fill(str(step))
            field.press("Enter")
            page.wait_for_timeout(100)
            page.wait_for_selector("[data-test-script-state=notRunning]")
            if step in marks:
                sizes.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        row(sizes)
        page.close()


def main() -> None:
    with chromium() as browser:
        large_tensors(browser)
        neighbours_and_bursts(browser)
        endurance(browser)
    crowd()

"""From typing a new seed to the last chart redrawn, and from launch to the first chart."""

import statistics
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Locator, Page

from benchmarks.timing import heading, row
from instnorm_core.data.generated import generate
from instnorm_core.norm.layout import layout_of
from tests.browser.driver import STREAMLIT, chromium, serve, settle

SHAPES = [(2, 3, 4, 4), (4, 16, 64, 64), (4, 64, 128, 128)]
PAGES = ["", "distributions", "match", "by-hand", "compare", "running-stats", "diagnose"]
STYLE_SLIDERS = {
    "scream=50": "Munch",
    "part=relight": "Contrast",
    "part=tiles&statistics=whole&overlap=32": "Overlap",
}
_HERE = Path(__file__).parent
# Streamlit's defaults, except that it stays off the network.
BASELINE = (
    *STREAMLIT,
    str(_HERE / "baseline.py"),
    "--server.address=127.0.0.1",
    "--browser.gatherUsageStats=false",
)
_seeds = count(1)


class Visitor:
    """A browser tab that counts what it is sent."""

    def __init__(self, browser: Browser, url: str) -> None:
        self.received = 0
        self.page: Page = browser.new_page(viewport={"width": 1280, "height": 720})
        self.page.set_default_timeout(300_000)
        self.page.on("websocket", lambda socket: socket.on("framereceived", self._count))
        self.page.goto(url)
        self.page.wait_for_selector("[data-testid=stMain] :is(.main-svg, table, img)")
        self.page.wait_for_selector("[data-test-script-state=notRunning]")

    def _count(self, frame: bytes | str) -> None:
        self.received += len(frame)

    def change(self, label: str, value: int) -> tuple[float, float]:
        """Type into a number field. Returns the milliseconds and the kilobytes that it took."""
        field = self.page.get_by_label(label, exact=True)
        field.fill(str(value))
        return self.press(field, "Enter")

    def press(self, control: Locator, key: str) -> tuple[float, float]:
        control.focus()
        self.page.wait_for_timeout(300)
        self.page.evaluate((_HERE / "stopwatch.js").read_text())
        self.received = 0
        control.press(key)
        ms = self.page.wait_for_function("elapsed()", polling=200).json_value()
        return ms, self.received / 1e3

    def give_output(self, shape: tuple[int, ...]) -> None:
        """On Diagnose, load a y. No new seed's x explains it, so every reading is searched."""
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "y.npy"), generate("standard normal", layout_of(shape), 0))
            self.page.get_by_role("button", name="Use your own files").click()
            self.page.get_by_test_id("stPopoverBody").locator("input[type=file]").nth(
                1
            ).set_input_files(path)
            self.page.get_by_text("and y is y.npy").wait_for()
        self.page.keyboard.press("Escape")
        settle(self.page)


def query(shape: tuple[int, ...]) -> str:
    axes = {3: "NCL", 4: "NCHW", 5: "NCDHW"}[len(shape)]
    sizes = "&".join(f"{axis}={size}" for axis, size in zip(axes, shape, strict=True))
    return f"?dims={len(shape) - 2}d&{sizes}"


def new_seed(
    browser: Browser, url: str, shape: tuple[int, ...], repeats: int = 7
) -> tuple[float, float]:
    visitor = Visitor(browser, url + query(shape))
    if url.endswith("diagnose"):
        visitor.give_output(shape)
    return _summary(visitor, [visitor.change("Seed", next(_seeds)) for _ in range(repeats)])


def own_controls(browser: Browser, url: str) -> None:
    """The pages that don't show the sidebar's tensor."""
    visitor = Visitor(browser, f"{url}/photos")
    slider = visitor.page.get_by_role("slider", name="Contrast")
    runs = [visitor.press(slider, "ArrowLeft") for _ in range(7)]
    row(["a slider's step", "/photos", *_summary(visitor, runs), ""])
    for part, label in STYLE_SLIDERS.items():
        visitor = Visitor(browser, f"{url}/style?{part}")
        slider = visitor.page.get_by_role("slider", name=label)
        runs = [visitor.press(slider, "ArrowLeft") for _ in range(5)]
        row([f"{label}'s step", "/style", *_summary(visitor, runs), ""])
    visitor = Visitor(browser, f"{url}/layers")
    runs = [visitor.press(visitor.page.get_by_label("Marked only"), "Space") for _ in range(7)]
    row(["a toggle", "/layers", *_summary(visitor, runs), ""])


def _summary(visitor: Visitor, runs: list[tuple[float, float]]) -> tuple[float, float]:
    visitor.page.close()
    return statistics.median(ms for ms, _ in runs), max(kb for _, kb in runs)


def launch(browser: Browser, **command: tuple[str, ...]) -> float:
    start = time.perf_counter()
    with serve(**command) as server:
        page = browser.new_page()
        page.goto(server.url)
        page.wait_for_selector(".main-svg")
        seconds = time.perf_counter() - start
        page.close()
    return seconds


def main() -> None:
    with chromium() as browser:
        with serve() as ours, serve(command=BASELINE) as plain:
            heading("A new seed", ["shape", "page", "ms", "kB sent", "baseline ÷ ours"])
            for shape, repeats in zip(SHAPES, (7, 3, 1), strict=True):
                baseline, sent = new_seed(browser, f"{plain.url}/", shape, repeats)
                row([shape, "baseline", baseline, sent, ""])
                for page in PAGES:
                    ms, sent = new_seed(browser, f"{ours.url}/{page}", shape)
                    row(["", f"/{page}", ms, sent, baseline / ms])
            own_controls(browser, ours.url)

        heading("Launch to the first chart", ["ours, s", "baseline, s", "ours ÷ baseline"])
        runs = [(launch(browser), launch(browser, command=BASELINE)) for _ in range(3)]
        first, second = map(statistics.median, zip(*runs, strict=True))
        row([first, second, first / second])

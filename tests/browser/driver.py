"""A real server and a real Chromium, for the browser tests and the browser benchmarks."""

import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
STREAMLIT = (sys.executable, "-m", "streamlit", "run")
_IDLE = """() =>
  document.querySelector('[data-testid=stApp]')?.dataset.testScriptState == 'notRunning'
  && document.querySelector('[data-testid=stMain] :is(h3, [data-testid=stAlert])')
  && !document.querySelector('[data-testid=stSkeleton], .instnorm-charts:empty')
  && dispatchEvent(new Event('beforeprint'))
  && !document.querySelector('.instnorm-panel.stale')"""


@contextmanager
def serve(*flags, command=(*STREAMLIT, str(ROOT / "app.py")), port=0, **options):
    """Start a server from an empty folder, and yield its process, with its address as `url`."""
    if not port:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
    command = [*command, *flags, f"--server.port={port}", "--server.headless=true"]
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, **options)
        server.url, server.port = f"http://127.0.0.1:{port}", port
        try:
            _wait_for(server)
            yield server
        finally:
            server.kill()
            server.wait()


def _wait_for(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(2400):
        assert server.poll() is None, "the server stopped"
        try:
            return opener.open(server.url).close()
        except urllib.error.HTTPError:
            return None
        except OSError:
            time.sleep(0.05)
    raise TimeoutError("the server didn't start")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


def settle(page):
    """Wait until the script has finished and every chart is drawn.

    Charts out of view wait until they are scrolled to or printed, so this pretends to print.
    """
    for _ in range(2):
        page.wait_for_timeout(250)
        page.wait_for_function(_IDLE, timeout=120_000)


def enter(page, label, value):
    field = page.get_by_label(label, exact=True).and_(page.locator("input"))
    field.fill(str(value))
    field.press("Enter")
    settle(page)


def go_to(page, title):
    menus = {
        "Learn": ["By hand", "Compare norms", "Train and eval", "Photos"],
        "Debug": ["Diagnose", "Layers"],
    }
    role = "link"
    for menu in (menu for menu, titles in menus.items() if title in titles):
        page.get_by_role("button", name=menu).last.click()
        role = "menuitem"
    page.get_by_role(role, name=title, exact=True).click()
    settle(page)


def panel(page, title):
    return page.locator(f'.instnorm-panel[aria-label^="{title}"]')


def point_in(chart, x, y):
    """Where the data coordinates (x, y) of a chart are on the screen."""
    chart.scroll_into_view_if_needed()
    return chart.evaluate(
        """(panel, [x, y]) => {
            const {xaxis, yaxis} = panel.firstChild._fullLayout;
            const box = panel.getBoundingClientRect();
            return [box.left + xaxis._offset + xaxis.d2p(x),
                    box.top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first.click()
    settle(page)


def choose(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).first.click()
    settle(page)


def shared_link(page):
    press(page, "Share")
    return page.get_by_test_id("stPopoverBody").locator("code").inner_text()


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path().read_bytes()


def upload(page, name, content, shelf="upload"):
    """Give a file to a shelf, whose uploader is replaced once the server has it."""
    field = page.locator(f".st-key-{shelf}_shelf input[type=file]").element_handle()
    with tempfile.TemporaryDirectory() as folder:  # Playwright is much slower with a buffer.
        Path(folder, name).write_bytes(content)
        field.set_input_files(Path(folder, name))
        page.wait_for_function("field => !field.isConnected", arg=field, timeout=120_000)
    settle(page)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()

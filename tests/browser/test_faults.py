import io
import os
import sys

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.driver import enter, npy, serve, settle, upload


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced on Linux only")
def test_a_server_that_runs_out_of_memory_says_so_and_carries_on(visit):
    with serve() as server:
        page = visit("/match?N=4&C=64&H=64&W=64", at=server.url)
        process = psutil.Process(server.pid)
        limit = process.memory_info().vms + 700_000_000
        process.rlimit(psutil.RLIMIT_AS, (limit, limit))
        for width in (2**14, 2**12):  # First the input doesn't fit, then torch's output.
            enter(page, "W", width)
            expect(page.get_by_text("ran out of memory")).to_be_visible()
        enter(page, "W", 8)
        expect(page.get_by_text("Our output matches")).to_be_visible()


def test_an_upload_that_would_unpack_past_the_budget_is_refused(visit):
    np.savez_compressed(packed := io.BytesIO(), np.zeros((1, 5, 10**6), bool))
    with serve(env=os.environ | {"INSTNORM_MEMORY_GB": "0.01"}) as server:
        page = visit(at=server.url)
        upload(page, "small.npy", npy(np.ones((2, 5, 7))))
        upload(page, "mask.npz", packed.getvalue())
        expect(page.get_by_test_id("stSidebar")).to_contain_text("mask.npz needs about 0.027")
        expect(page.get_by_test_id("stMain")).to_contain_text("(N, C, L) = (2, 5, 7)")


def test_the_first_launch_says_what_it_compiles(browser, tmp_path):
    with serve(env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}) as server:
        page = browser.new_page()
        page.goto(server.url)
        page.get_by_text("Compiling the CPU kernel").first.wait_for(timeout=120_000)
        expect(page.locator(".main-svg").first).to_be_visible(timeout=120_000)
        page.close()


def test_the_last_of_many_quick_changes_wins(visit):
    page = visit("/?H=300&W=300")
    field = page.get_by_label("C", exact=True)
    for channels in range(40, 55):
        field.fill(str(channels))
        field.press("Enter")
    settle(page)
    expect(page.get_by_text("108 groups of")).to_be_visible()


def test_visitors_do_not_see_each_other_s_files(visit):
    first = visit()
    upload(first, "private.npy", npy(np.ones((2, 5, 7))))
    second = visit(first.url, at="")
    expect(second.get_by_text("No file is loaded")).to_be_visible()
    assert "private" not in second.locator("body").inner_text()

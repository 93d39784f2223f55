import re
import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from tests.browser.driver import download, npy, panel, settle, upload

HALF = "/match?data=large+offset&dtype=float16&affine=true&gamma=1&beta=0"


def verdict(page):
    return page.get_by_test_id("stMain").get_by_test_id("stAlert")


def test_nan_on_both_sides_is_counted_and_not_green(visit):
    x = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype(np.float32)
    x[0, 0, 0, 0], x[1, 2, 3, 3] = np.nan, np.inf
    page = visit("/match")
    expect(verdict(page).get_by_test_id("stAlertContentSuccess")).to_be_visible()
    upload(page, "x.npy", npy(x))
    expect(verdict(page)).to_contain_text("Both outputs have 128 NaN values")
    expect(verdict(page).get_by_test_id("stAlertContentWarning")).to_be_visible()


def test_torch_s_module_is_half_unless_the_user_says_otherwise(visit):
    page = visit(HALF)
    expect(verdict(page)).to_contain_text("holds its parameters in float16")
    page.get_by_test_id("stMain").get_by_role("radio", name="float32").click()
    expect(verdict(page)).to_contain_text("holds its parameters in float32")
    expect(page).to_have_url(re.compile("parameters=float32"))
    expect(visit("/match?affine=true").get_by_text("torch's parameters")).to_have_count(0)


def test_the_copied_script_finds_the_page_s_verdict_and_the_overflow(visit, tmp_path):
    page = visit("/match?dtype=float16&affine=true&gamma=50000&snippet=true")
    expect(verdict(page)).to_contain_text("overflows float16")
    (tmp_path / "instnorm-tensors.npz").write_bytes(download(page, "which this script reads"))
    script = page.get_by_test_id("stMain").locator("pre code").text_content()
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    text = verdict(page).inner_text()
    assert ("verdict: matches" in printed) == ("Our output matches" in text)
    assert f"{re.search(r'([0-9]+) infinite', printed)[1]} infinite values" in text


def test_the_sweep_s_labels_are_whole_numbers(visit):
    """Within one decade, plotly would label 0.3 as 3."""
    page = visit("/match?sweep=true&over=ε&data=standard+normal")
    settle(page)
    chart = panel(page, "Largest error")
    chart.scroll_into_view_if_needed()
    chart.evaluate("panel => Plotly.relayout(panel.firstChild, {'yaxis.range': [-0.6, 0.4]})")
    expect(chart.locator(".ytick").first).to_have_text("0.3")

import io
import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from instnorm_core.features.by_hand.check import LAYOUTS, hand_check
from tests.browser.driver import download, press


def test_the_script_runs_and_its_input_opens_on_groups(visit):
    page = visit("/by-hand?worked3=true&seed=4&data=outliers&dtype=float16&affine=true")
    script = page.get_by_test_id("stMain").locator("pre code").first.text_content()
    assert "largest difference" in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )
    press(page, "Open this input on Groups")
    press(page, "Share")
    saved, check = np.load(io.BytesIO(download(page, "Tensors"))), hand_check(LAYOUTS[2], 4, 1e-5)
    assert saved["x"].tolist() == check.x.tolist()
    np.testing.assert_allclose(saved["y"], check.by_loop, atol=1e-6)


def test_an_unbatched_volume_opens_in_the_sidebar(visit):
    page = visit("/by-hand")
    page.get_by_text("InstanceNorm3d on (C, D, H, W)").click()
    expect(page.get_by_text("unbatched_loop").first).to_be_visible()
    press(page, "Open this input on Groups")
    expect(page.get_by_text("(C, D, H, W) = (3, 2, 2, 4)")).to_be_visible()


def test_no_formula_is_cut_off_on_a_phone(visit):
    for path in ("/by-hand", "/running-stats"):
        formulas = visit(path, viewport={"width": 390, "height": 800}).locator(".katex-display")
        expect(formulas).to_have_count(3)
        for formula in formulas.all():
            assert formula.evaluate("e => e.scrollWidth <= e.clientWidth + 2")
            assert formula.evaluate("e => e.getBoundingClientRect().right <= 390")

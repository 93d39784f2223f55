import re
from importlib.resources import files

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.driver import npy, panel, point_in, press, serve, settle, upload

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


def picked(page, index):
    expect(page.get_by_text(f"x[{index}] becomes")).to_be_visible()


def click(page, title, x, y):
    page.mouse.click(*point_in(panel(page, title), x, y))
    settle(page)


def test_a_click_on_a_sorted_sheet_picks_what_is_there_and_moves_nothing(visit):
    page = visit()
    x = np.zeros((1, 300, 40, 40), np.float32)
    x[0, :, 0, 0] = np.arange(300)[::-1]
    upload(page, "layer.npy", npy(x))
    page.get_by_text("σ", exact=True).first.click()
    settle(page)
    expect(page.get_by_text("to 300 of 300")).to_be_visible()
    press(page, "1 constant")
    picked(page, "0, 299, 0, 0")
    sheet = panel(page, "Before")
    still = sheet.get_attribute("data-draws"), sheet.bounding_box()
    click(page, "Before", 3.04 + 0.92 * 30.5 / 40, 0.04 + 0.92 * 10.5 / 40)
    expect(page.get_by_text(re.compile(r"x\[0, 296, (9|10|11), (29|30|31)\]"))).to_be_visible()
    assert (sheet.get_attribute("data-draws"), sheet.bounding_box()) == still
    press(page, "Largest σ")
    expect(page).to_have_url(re.compile(r"(?=.*sort=std)(?=.*channel=0\b)"))
    press(page, "Previous page")
    expect(page.get_by_text("Showing groups 1 to")).to_be_visible()


def test_a_table_row_picks_its_group(visit):
    page = visit("/?table=true")
    table = page.get_by_test_id("stDataFrame")
    table.scroll_into_view_if_needed()
    table.click(position={"x": 200, "y": table.bounding_box()["height"] - 12}, delay=100)
    picked(page, "1, 2, 0, 0")


def test_a_scan_has_upright_slices_that_sliders_and_clicks_move(visit):
    page = visit()
    upload(page, "brain.nii", (files("nibabel") / "tests/data/anatomical.nii").read_bytes())
    picked(page, "0, 0, 16, 20, 12")
    page.get_by_role("slider", name="Slice along W").press("ArrowRight")
    expect(panel(page, "Group").first.get_by_text("W = 13 (axial)")).to_be_visible()
    # The file's first axis grows to the left, so the coronal slice's top left is its last voxel.
    click(page, "Group n=0, c=0, before", 1, (66 + 82) / 15 + 1)
    picked(page, "0, 0, 32, 20, 24")


@pytest.mark.parametrize(
    ("path", "title", "at"),
    [
        ("/?dims=1d&L=5000&batched=false", "Group c=0, after", (3210, 0.2)),
        ("/?H=50&W=50", "Group n=0, c=0, after", (31.3, 7.6)),
    ],
)
def test_the_tooltips_value_is_the_one_picked(visit, path, title, at):
    page = visit(path)
    page.mouse.move(*point_in(panel(page, title), *at))
    shown = float(page.locator(".hovertext").text_content().split()[-1].replace("−", "-"))
    click(page, title, *at)
    said = re.search(r"(\S+) here", page.get_by_text("here, and").inner_text())[1]
    assert float(said) == pytest.approx(shown, rel=1e-6)


def test_a_click_on_a_merged_cell_picks_the_group_that_it_shows(visit):
    page = visit()
    x = np.zeros((1, 2000, 4), np.float32)
    x[0, 1005] = 7
    upload(page, "wide.npy", npy(x))
    click(page, "Mean", 1001, 0)
    expect(panel(page, "Group n=0, c=1005, before")).to_be_visible()


def test_a_chart_is_drawn_when_it_scrolls_into_view(visit):
    page = visit("/?H=64&W=64", viewport={"width": 1280, "height": 720})
    means = panel(page, "Mean")
    old = means.text_content()
    page.get_by_label("Seed", exact=True).fill("5")
    page.keyboard.press("Enter")
    expect(panel(page, "After")).to_have_attribute("data-draws", "2")
    expect(means).to_have_class(re.compile("hidden"))
    assert means.get_attribute("data-draws") == "1"
    means.scroll_into_view_if_needed()
    expect(means).not_to_have_class(re.compile("hidden|stale"))
    assert means.text_content() != old


def test_the_first_click_after_a_restart_picks(visit):
    with serve() as first:
        page = visit("/?seed=3", at=first.url)
    page.wait_for_selector(
        "[data-test-connection-state]:not([data-test-connection-state=CONNECTED])"
    )
    with serve(port=first.port):
        page.wait_for_selector("[data-test-connection-state=CONNECTED]", timeout=120_000)
        settle(page)
        click(page, "Before", 2.85, 1.4)
        picked(page, "1, 2, 1, 3")
        expect(page).to_have_url(re.compile("seed=3"))


def test_on_a_phone_a_swipe_scrolls_a_tap_picks_and_nothing_is_cut_off(visit):
    page = visit("/?affine=true&data=large+offset", **PHONE)
    expect(page.locator(".modebar-btn")).to_have_count(0)
    for part in page.locator(".st-key-formula .base").all():
        box = part.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 360
    page.touchscreen.tap(*point_in(panel(page, "Before"), 2.85, 1.4))
    picked(page, "1, 2, 1, 3")
    x, y = point_in(panel(page, "Before"), 1.5, 1.5)
    touch = page.context.new_cdp_session(page)
    for kind, up in [("touchStart", 0), *(("touchMove", 20 * i) for i in range(1, 9))]:
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - up}]}
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("document.querySelector('[data-testid=stMain]').scrollTop > 100")
    settle(page)
    picked(page, "1, 2, 1, 3")


def test_a_toolbar_leaves_the_title_of_a_narrow_chart_free(visit):
    chart = panel(visit("/compare"), "Instance").first
    chart.hover()
    title, toolbar = (chart.locator(part).bounding_box() for part in (".g-gtitle", ".modebar"))
    assert toolbar["y"] > title["y"] + title["height"]

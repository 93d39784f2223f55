import re

import numpy as np
from playwright.sync_api import expect

from instnorm_core.tour import STEPS
from tests.browser.driver import (
    enter,
    go_to,
    npy,
    panel,
    point_in,
    press,
    settle,
    shared_link,
    upload,
)


def evidence(page, step):
    """What the step's claim is read from: its pictures or its first charts, and any verdict."""
    shown = ".st-key-style :is(img, .instnorm-panel):visible"
    if step.page != "style":
        shown = ":nth-match(.instnorm-charts, 1), [data-testid=stAlert]"
    if "formula" in step.title:
        shown += ", .katex"
    return page.get_by_test_id("stMain").locator(shown).all()


def test_the_whole_tour_fits_a_laptop_and_leads_back_to_the_user_s_own_view(visit):
    page = visit("/match?N=5&eps=0.01", viewport={"width": 1280, "height": 720})
    upload(page, "mine.npy", npy(np.arange(70, dtype=np.float32).reshape(2, 5, 7)))
    enter(page, "Pick c", 4)
    press(page, "Take the tour")
    for number, step in enumerate(STEPS, 1):
        expect(page.get_by_text(step.point)).to_be_visible()
        expect(page).to_have_url(re.compile(rf"\d/{step.page}\?(.*&)?tour={number}\b"))
        if step.source:
            expect(page.get_by_label("C", exact=True)).to_have_value(str(step.source.shape[1]))
        expect(page.get_by_test_id("stException")).to_have_count(0)
        expect(page.get_by_text("isn't valid")).to_have_count(0)
        boxes = [part.bounding_box() for part in evidence(page, step)]
        assert min(box["y"] for box in boxes) > 0, step.title
        assert max(box["y"] + box["height"] for box in boxes) <= 720, step.title
        press(page, "Next" if number < len(STEPS) else "Back")
    expect(page.get_by_text(STEPS[-2].point)).to_be_visible()
    press(page, "Leave the tour")
    expect(page.get_by_text("Our output matches torch.nn.InstanceNorm1d")).to_be_visible()
    expect(page.get_by_text("(N, C, L) = (2, 5, 7)").last).to_be_visible()
    expect(page).to_have_url(re.compile(r"/match\?(?!.*tour)(?=.*eps=0.01)(?=.*channel=4)"))
    go_to(page, "Distributions")
    expect(panel(page, "Each group, affine")).to_be_visible()
    press(page, "Take the tour")
    press(page, "Leave the tour")
    page.get_by_role("combobox", name="Data").click()
    page.get_by_role("option", name="skewed").click()
    expect(page.get_by_text("(N, C, H, W) = (5, 3, 4, 4)")).to_be_visible()


def test_a_step_has_a_link_of_its_own(visit):
    page = visit("/?tour=5")
    expect(page.get_by_text(STEPS[4].point)).to_be_visible()
    expect(panel(page, "Each group, scaled")).to_be_visible()
    go_to(page, "Match")
    expect(page).to_have_url(re.compile(r"/match\?.*tour=5"))
    press(page, "Leave the tour")
    expect(page.get_by_text("(N, C, H, W) = (2, 3, 4, 4)")).to_be_visible()
    expect(visit("/?tour=99").get_by_text("tour=99 isn't valid")).to_be_visible()


def test_a_copied_link_reproduces_the_view_in_a_fresh_browser(visit):
    page = visit("/distributions")
    enter(page, "Seed", 11)
    enter(page, "C", 40)
    enter(page, "Pick c", 33)
    page.get_by_text("centred", exact=True).click()
    settle(page)
    shown = page.get_by_test_id("stMain").inner_text()
    assert "Each group, centred" in shown
    fresh = visit(shared_link(page), at="")
    assert fresh.get_by_test_id("stMain").inner_text() == shown
    expect(fresh.get_by_label("Pick c")).to_have_value("33")


def test_the_link_says_that_an_upload_stays_behind(visit):
    page = visit()
    upload(page, "mine.npy", npy(np.ones((2, 5, 7))))
    link = shared_link(page)
    expect(page.get_by_text("An upload can't travel in a link")).to_be_visible()
    expect(visit(link, at="").get_by_text("No file is loaded")).to_be_visible()


def test_the_report_works_offline_and_charts_save_as_png(visit, browser, tmp_path):
    page = visit("/?C=7&H=30")
    panel(page, "Before").hover()
    with page.expect_download() as download:
        panel(page, "Before").locator(".modebar-btn").first.click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    press(page, "Share")
    with page.expect_download() as download:
        press(page, "Report that works offline")
    download.value.save_as(tmp_path / "report.html")
    offline = browser.new_page(offline=True)
    offline.goto((tmp_path / "report.html").as_uri())
    charts = page.locator(".instnorm-panel").count()
    expect(offline.locator(".js-plotly-plot .gtitle")).to_have_count(charts)
    expect(offline.get_by_role("cell", name="(N, C, H, W) = (2, 7, 30, 4)")).to_be_visible()
    offline.close()


def test_a_link_keeps_changes_back_to_a_default(visit):
    page = visit("/?tour=2")
    page.get_by_text("2d", exact=True).click()
    settle(page)
    expect(
        visit(shared_link(page), at="").get_by_text("(N, C, H, W) = (1, 1, 4, 4)")
    ).to_be_visible()


def test_a_picked_layer_leaves_the_upload_and_travels_with_its_settings(visit):
    page = visit()
    upload(page, "mine.npy", npy(np.ones((2, 5, 7))))
    go_to(page, "Layers")
    page.mouse.click(*point_in(panel(page, "Range"), 6, 1))
    settle(page)
    go_to(page, "Groups")
    page.get_by_text("ε, affine, dtype and device").click()
    page.get_by_text("Use the captured layer's settings").click()
    settle(page)
    enter(page, "ε", 0.5)
    shown = page.get_by_test_id("stMain").inner_text()
    assert "(1, 64, 80, 120)" in shown
    assert visit(shared_link(page), at="").get_by_test_id("stMain").inner_text() == shown
    page.keyboard.press("Escape")
    page.get_by_role("combobox", name="Data").click()
    page.get_by_role("option", name="your file").click()
    expect(page.get_by_text("10 groups of 7 values")).to_be_visible()

import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import enter, panel, point_in, settle

NORMS = ("Instance norm", "Batch norm", "Layer norm", "Group norm")


def pictures(page):
    return [panel(page, name).first for name in NORMS]


def test_four_pictures_share_a_row_and_hover_lights_each_norms_block(visit):
    """The window, channels 6 to 11 of samples 4 to 7, cuts through three of the blocks."""
    page = visit("/compare?N=9&C=15&G=3&sample=6&channel=8")
    assert len({picture.bounding_box()["y"] for picture in pictures(page)}) == 1
    page.mouse.move(*point_in(pictures(page)[0], 7.5, 5.5))
    blocks = [((7, 5), (8, 6)), ((7, 0), (8, 9)), ((0, 5), (15, 6)), ((5, 5), (10, 6))]
    for picture, (start, end) in zip(pictures(page), blocks, strict=True):
        box = picture.locator(".lit").bounding_box()
        corners = [box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]]
        assert corners == pytest.approx(point_in(picture, *start) + point_in(picture, *end), abs=2)


def test_a_click_chooses_the_value_that_is_changed(visit):
    page = visit("/compare?C=6")
    page.mouse.click(*point_in(pictures(page)[2], 4.85, 1.4))
    expect(page).to_have_url(re.compile(r"(?=.*sample=1)(?=.*channel=4)(?=.*value=7)"))
    expect(page.get_by_text("95 under layer norm and 31 under group norm")).to_be_visible()


def test_experiments_live_in_the_link_and_say_when_they_do_not_apply(visit):
    page = visit("/compare?H=12&W=12")
    page.get_by_text("cut into tiles", exact=True).click()
    settle(page)
    page.get_by_test_id("stMain").get_by_role("radio", name="3", exact=True).click()
    expect(page).to_have_url(re.compile("tiles=3"))
    page = visit("/compare?" + page.url.partition("?")[2])
    expect(page.get_by_text("Cut into 3 × 3 tiles")).to_be_visible()
    expect(panel(page, "The seams")).to_be_visible()
    page.get_by_text("shrink the batch", exact=True).click()
    expect(page.get_by_text("the batch makes no difference")).to_be_visible()
    enter(page, "N", 1)
    expect(page.get_by_text("With one sample there is no smaller batch")).to_be_visible()
    expect(page.get_by_text("With one sample, batch norm is instance norm.")).to_be_visible()


def test_the_number_of_groups_follows_the_channels(visit):
    page = visit("/compare?C=6&G=4")
    expect(page.get_by_text("G=4 isn't valid: it takes one of 1, 2, 3 and 6")).to_be_visible()
    enter(page, "C", 64)
    expect(pictures(page)[3]).to_contain_text("over 2 of C, H, W")


def test_by_default_all_four_norms_differ_and_zeros_show_in_the_dark(visit):
    page = visit("/compare", color_scheme="dark")
    expect(pictures(page)[3]).to_contain_text("over 2 of C, H, W")
    expect(page.get_by_text(re.compile("^The RMS.*With G ="))).to_have_count(0)
    zero = page.locator(".st-key-outcome .heatmap-label tspan", has_text=re.compile("^0$")).first
    expect(zero).to_have_css("fill", "rgb(138, 148, 163)")
    enter(page, "C", 3)
    expect(page.get_by_text("With G = C, group norm is instance norm.")).to_be_visible()


def test_too_many_tiles_are_explained(visit):
    page = visit("/compare?experiment=cut+into+tiles&tiles=4")
    expect(page.get_by_text("4 tiles along an axis take a length of 8")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_legend_lies_beside_the_data(visit, width):
    page = visit("/compare?experiment=shrink+the+batch", viewport={"width": width, "height": 2000})
    chart = panel(page, "Sample 0")
    legend, data = (chart.locator(part).first.bounding_box() for part in (".legend", ".nsewdrag"))
    assert data["x"] + data["width"] < legend["x"] < width - legend["width"]

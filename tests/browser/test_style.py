import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from instnorm_core import capture
from instnorm_core.data.photos import photo_batch
from instnorm_core.models.style_network import style_network
from tests.browser.driver import download, go_to, panel, press, settle, upload


def picture(page, name="The painting"):
    return page.get_by_alt_text(name, exact=True).get_attribute("src")


def gammas(page):
    return panel(page, "This style").evaluate("panel => [...panel.firstChild._fullData[0].z[4]]")


def test_a_slider_changes_the_painting_and_the_parameters_and_lives_in_the_link(visit):
    page = visit("/style")
    assert page.get_by_alt_text("The painting").bounding_box()["height"] > 350
    first = picture(page), gammas(page)
    page.get_by_role("slider", name="Munch").press("End")
    expect(page).to_have_url(re.compile("scream=100"))
    settle(page)
    mixed = picture(page), gammas(page)
    expect(page.get_by_text("50% Edvard Munch, The Scream, 1893")).to_be_visible()
    assert picture(visit("/style?scream=40&starry-night=40")) == mixed[0]
    page.get_by_role("button", name="Only Edvard Munch").first.click()
    expect(page).to_have_url(re.compile("starry-night=0"))
    settle(page)
    assert len({first[0], mixed[0], picture(page)}) == 3
    assert mixed[1] == pytest.approx((np.array(first[1]) + gammas(page)) / 2, abs=1e-6)


def test_the_seams_go_with_the_whole_statistics_and_overlap(visit):
    page = visit("/style?part=tiles")
    expect(page.get_by_text("normalized by its own statistics")).to_be_visible()
    page.get_by_role("radio", name="the whole photo's").click()
    expect(page.get_by_text("Near the cuts")).to_be_visible()
    page.get_by_role("slider", name="Overlap").press("End")
    expect(page.get_by_text("The seams are gone")).to_be_visible()


def test_a_card_opens_the_layer_for_this_photo_and_mix_and_back_returns(visit):
    page = visit("/style?part=network&photo=coffee&scream=50")
    press(page, "res2.norm1")
    go_to(page, "Match")
    page.reload()
    settle(page)
    press(page, "Share")
    saved = np.load(io.BytesIO(download(page, "Tensors")))
    network = style_network({"starry-night": 2, "scream": 1})
    (call,) = capture(network, photo_batch(["coffee"]), layers="res2.norm1").calls
    np.testing.assert_allclose(saved["x"], call.input, atol=1e-4)
    np.testing.assert_allclose(saved["weight"], call.layer.weight, atol=1e-6)
    for _ in range(2):
        page.go_back()
        settle(page)
    expect(page.get_by_text("What does each norm see?")).to_be_visible()


def test_an_own_photo_is_painted_and_opened_in_its_proportions(visit):
    page = visit("/style")
    Image.radial_gradient("L").resize((200, 300)).save(file := io.BytesIO(), "PNG")
    upload(page, "mine.png", file.getvalue(), shelf="photo_file")
    expect(page.get_by_alt_text("The painting")).to_have_js_property("naturalHeight", 480)
    mine = picture(page)
    upload(page, "notes.png", b"no image", shelf="photo_file")
    expect(page.get_by_test_id("stAlert")).to_contain_text("notes.png")
    page.reload()
    settle(page)
    assert picture(page) == mine
    page.get_by_role("radio", name="Network").click()
    press(page, "down2.norm")
    expect(page.get_by_text("(1, 64, 120, 80)").last).to_be_visible()


@pytest.mark.parametrize("part", ["mix", "relight", "tiles", "network"])
def test_each_part_fits_a_laptop_under_the_tour_s_banner_and_a_phone_s_width(visit, part):
    page = visit(f"/style?part={part}&tour=1&from=/", viewport={"width": 1280, "height": 720})
    evidence = page.locator(".st-key-style :is(img, .instnorm-panel):visible")
    assert evidence.count() >= 2
    for element in evidence.all():
        expect(element).to_be_in_viewport(ratio=0.99)
    page.set_viewport_size({"width": 390, "height": 800})
    settle(page)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")

import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.driver import enter, go_to, npy, settle, upload


def picture(page, name):
    return page.get_by_alt_text(name, exact=True).get_attribute("src")


def upload_photo(page, name, content):
    upload(page, name, content, shelf="photo1_file")


def test_an_edit_reaches_the_batch_mate_through_batch_norm_only(visit):
    page = visit("/photos")
    names = ["Input of photo 1", "Instance norm of photo 2", "Batch norm of photo 2"]
    before = [picture(page, name) for name in names]
    page.get_by_role("slider", name="Brightness").press("ArrowRight")
    expect(page).to_have_url(re.compile("brightness=0.25"))
    settle(page)
    changed = [picture(page, name) != old for name, old in zip(names, before, strict=True)]
    assert changed == [True, False, True]
    expect(page.get_by_text("Stefan van der Walt")).to_have_count(1)


def test_a_link_sets_every_control_and_eps_comes_from_the_sidebar(visit):
    page = visit("/photos?contrast=0.001&brightness=-0.1&tint=-0.7&strength=0&photo3=coffee")
    expect(page.get_by_text("ε dominates")).to_be_visible()
    expect(page.get_by_text("isn't valid")).to_have_count(0)
    expect(page.get_by_alt_text("Batch norm of photo 3")).to_be_visible()
    assert picture(page, "The result") == picture(page, "Photo 1")
    enter(page, "ε", 0)
    expect(page.get_by_text("a photo that nobody touched")).to_be_visible()


def test_an_upload_survives_bad_files_and_a_page_switch(visit):
    page = visit("/photos")
    sample = picture(page, "Photo 1")
    page.get_by_text("Choose other photos").click()
    Image.linear_gradient("L").save(file := io.BytesIO(), "PNG")
    upload_photo(page, "![x](y).png", file.getvalue())
    expect(page.get_by_text("Grey is repeated")).to_contain_text("![x](y).png")
    mine = picture(page, "Photo 1")
    assert mine != sample
    for name, content in {"notes.png": b"no image", "x.npy": npy(np.zeros((2, 5, 7)))}.items():
        upload_photo(page, name, content)
        expect(page.get_by_test_id("stAlert")).to_contain_text(name)
    go_to(page, "Groups")
    go_to(page, "Photos")
    expect(page).to_have_url(re.compile(r"photo1=your\+file"))
    assert picture(page, "Photo 1") == mine


def test_pictures_share_a_phone_s_width_equally(visit):
    page = visit("/photos?photo3=coffee", viewport={"width": 390, "height": 800})
    boxes = [image.bounding_box() for image in page.get_by_test_id("stMain").locator("img").all()]
    assert len(boxes) == 12
    assert all(box["width"] > 100 and box["x"] + box["width"] <= 390 for box in boxes)


def test_a_portrait_photo_stays_upright(visit):
    page = visit("/photos")
    page.get_by_text("Choose other photos").click()
    Image.linear_gradient("L").resize((200, 300)).save(file := io.BytesIO(), "PNG")
    upload_photo(page, "portrait.png", file.getvalue())
    image = page.get_by_alt_text("Input of photo 1")
    expect(image).to_have_js_property("naturalHeight", 480)
    expect(image).to_have_js_property("naturalWidth", 320)


def test_a_phone_shows_the_sliders_with_any_of_the_pictures(visit):
    page = visit("/photos", viewport={"width": 390, "height": 700})
    for name in ("Input of photo 1", "Batch norm of photo 1"):
        image = page.get_by_alt_text(name)
        image.evaluate("image => image.scrollIntoView({block: 'center'})")
        expect(image).to_be_in_viewport(ratio=1)
        expect(page.locator(".st-key-lighting")).to_be_in_viewport(ratio=1)

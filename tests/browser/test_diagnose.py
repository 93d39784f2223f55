import io

import numpy as np
import torch
import torch.nn.functional as F
from playwright.sync_api import expect

from tests.browser.driver import enter, go_to, panel, settle

X = np.random.default_rng(0).normal(0, 0.1, (2, 3, 6, 5)).astype(np.float32)


def norm(x, **options):
    return F.instance_norm(torch.from_numpy(x), **options).numpy()


def drop(page, area, name, array):
    np.save(buffer := io.BytesIO(), array)
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": buffer.getvalue()}
    area.locator("input[type=file]").set_input_files(file)
    page.wait_for_timeout(500)
    settle(page)


def upload(page, **files):
    page.get_by_role("button", name="Use your own files").click()
    for slot, (name, array) in files.items():
        drop(page, page.locator(f".st-key-{slot}_shelf"), name, array)
    page.get_by_text("Why does this output differ?").click()


def verdict(page):
    return page.get_by_test_id("stMain").get_by_test_id("stAlert").last


def test_two_files_lead_to_the_cause_and_survive_a_page_switch(visit):
    page = visit("/diagnose")
    expect(panel(page, "After accounting")).to_be_visible()
    name = "![x](y) www.example.com.npy"
    upload(page, x=("x.npy", X), y=(name, np.moveaxis(norm(X, eps=0.002), 1, -1)))
    expect(verdict(page)).to_contain_text("y has its channels last; ε is 0.002, not 1e-5.")
    expect(page.get_by_text("y = np.moveaxis(y, -1, 1)")).to_be_visible()
    source = page.locator("p", has_text="x is x.npy")
    expect(source).to_contain_text(name)
    expect(source.locator("a, img")).to_have_count(0)
    go_to(page, "Match")
    go_to(page, "Diagnose")
    expect(verdict(page)).to_contain_text("ε is 0.002")


def test_the_sidebar_gives_x_and_eps_and_the_user_says_whether_x_is_batched(visit):
    page = visit("/?eps=0.001")
    drop(page, page.get_by_test_id("stSidebar"), "side.npy", X)
    go_to(page, "Diagnose")
    upload(page, y=("y.npy", norm(X, eps=0.001)))
    expect(verdict(page)).to_contain_text("Matches.")
    upload(page, x=("one.npy", X[0]))
    expect(verdict(page)).to_contain_text("y must have x's shape")
    upload(page, y=("one-y.npy", norm(X, eps=0.001)[0]))
    expect(verdict(page)).to_contain_text("all channels shared", ignore_case=True)
    page.get_by_text("Batch axis", exact=True).click()
    expect(verdict(page)).to_contain_text("Matches.")


def test_the_probe_settles_an_ambiguous_case(visit):
    page = visit("/diagnose?example=one+sample")
    expect(verdict(page)).to_contain_text("Ambiguous.")
    with page.expect_download() as download:
        page.get_by_test_id("stMain").get_by_test_id("stDownloadButton").first.click()
    x = np.load(download.value.path())
    upload(page, x=("probe.npy", x), y=("y.npy", 2 * norm(x) + 1))
    expect(verdict(page)).to_contain_text("Explained. γ is 2, 2, 2, 2 and 2 more")


def test_the_intended_settings_are_the_pages_own_and_the_map_shows_where(visit):
    page = visit("/diagnose?affine=true")
    weight = torch.tensor([1.0, 2, 3])
    y = norm(X, eps=0.01, weight=weight)
    y[1, 2, 4:] = 0
    upload(page, x=("x.npy", np.moveaxis(X, 1, -1)), y=("y.npy", np.moveaxis(y, 1, -1)))
    page.get_by_text("Channels last", exact=True).click()
    settle(page)
    enter(page, "ε", 0.01)
    enter(page, "γ", "1, 2, 3")
    for _ in range(2):
        expect(verdict(page)).to_contain_text("10 values of 180 are 0, as if never written")
        expect(page.get_by_text("in sample 1 and channel 2, at H = 4 to 5")).to_be_visible()
        expect(panel(page, "Wrong values by position")).to_be_visible()
        page.reload()

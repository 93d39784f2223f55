import csv
import re

import pytest
import safetensors.torch
import torch
from playwright.sync_api import expect
from torch import nn

from instnorm_core import capture
from tests.browser import driver
from tests.browser.driver import go_to, panel, point_in, press, settle
from tests.core.models.networks import convolutional
from tests.support import normal

NAME = "=![x](y) <b>z</b> :red[w]"


def upload(page, path, shelf="expected"):
    press(page, "Use your own captures")
    driver.upload(page, path.name, path.read_bytes(), shelf)
    page.keyboard.press("Escape")


def picker(page):
    return page.get_by_role("combobox", name="Load a layer")


@pytest.fixture
def saved(tmp_path):
    """The second layer turns x[0, 0], which the first has made -1, into (-1 - 1) / 2 * 3."""
    norm = nn.InstanceNorm1d(1, eps=1.0, affine=True, track_running_stats=True)
    for name, value in {"weight": 3, "running_mean": 1, "running_var": 3}.items():
        getattr(norm, name).data.fill_(value)
    model = nn.Sequential(nn.InstanceNorm1d(1, eps=0))
    model.add_module(NAME, norm)
    path = tmp_path / "[a](b).safetensors"
    capture(model.eval(), torch.tensor([[0.0, 0, 1024, 1024]])).save(path)
    return path


def test_from_a_capture_to_a_picked_layer_on_another_page(visit, saved):
    page = visit("/layers")
    upload(page, saved)
    expect(
        page.get_by_text("1 of 2 layers is marked: hand-written float16 fails in 1.")
    ).to_be_visible()
    picker(page).click()
    page.get_by_role("option", name=NAME).click()
    settle(page)
    go_to(page, "Groups")
    expect(page.get_by_text("(C, L) = (1, 4)").last).to_be_visible()
    expect(page.get_by_text("eval mode: running statistics")).to_be_visible()
    expect(page.get_by_text("-3 here, and -3 in torch")).to_be_visible()
    page.get_by_test_id("stTopNavSection").filter(has_text="Debug").last.click()
    page.get_by_role("menuitem", name="Layers").click()
    settle(page)
    expect(page.get_by_role("cell", name=NAME)).to_be_visible()
    expect(picker(page)).to_have_value(f"1 · {NAME}")


def test_names_stay_text_and_a_bad_file_costs_nothing(visit, saved, tmp_path):
    page = visit("/layers")
    upload(page, saved)
    safetensors.torch.save_file({"weight": torch.ones(2)}, weights := tmp_path / "![c](d).bin")
    upload(page, weights)
    main = page.get_by_test_id("stMain")
    expect(main.get_by_test_id("stAlert")).to_contain_text("![c](d).bin can't be opened")
    expect(main.get_by_text("the layers of [a](b).safetensors")).to_be_visible()
    page.mouse.move(*point_in(panel(page, "Range"), 1, 3**0.5))
    expect(page.locator(".hovertext")).to_contain_text(NAME)
    expect(main.locator("a[href], img, b")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8").splitlines())
    assert [row["layer"] for row in rows] == ["0", f"'{NAME}"]


def test_a_click_in_the_built_in_network_picks_a_layer(visit):
    page = visit("/layers")
    page.mouse.click(*point_in(panel(page, "Range"), 2, 1))
    expect(picker(page)).to_have_value(re.compile("2 · down2.norm"))
    go_to(page, "Match")
    expect(page.get_by_text("(N, C, H, W) = (1, 64, 80, 120)").last).to_be_visible()


def test_two_captures_lead_with_the_answer_and_a_click_opens_the_layer(visit, tmp_path):
    def saved_run(name, eps=1e-5, samples=2):
        model = convolutional(*(nn.InstanceNorm2d(4, e) for e in (1e-5, eps, 1e-5)))
        capture(model, normal(samples, 4, 8, 8)).save(tmp_path / name)
        return tmp_path / name

    page = visit("/layers", viewport={"width": 1280, "height": 720})
    upload(page, saved_run("right"))
    upload(page, saved_run("other batch", samples=3), "got")
    expect(page.get_by_text("can't be compared with right, which is shown alone")).to_be_visible()
    upload(page, saved_run("port", eps=1e-3), "got")
    page.reload()
    settle(page)
    expect(page.get_by_text("The runs first part inside 5.")).to_be_in_viewport()
    expect(panel(page, "Error along")).to_be_in_viewport(ratio=1)
    page.mouse.click(*point_in(panel(page, "Error along"), 1, 1e-5))
    settle(page)
    press(page, "Diagnose it")
    expect(page.get_by_text("ε is 0.001, not 1e-5").first).to_be_visible()
    go_to(page, "Groups")
    expect(page.get_by_text("(N, C, H, W) = (2, 4, 8, 8)").last).to_be_visible()


def test_hundreds_of_layers_come_a_screenful_at_a_time(visit, tmp_path):
    model = nn.Sequential(*(nn.InstanceNorm1d(1, eps=9 if i == 250 else 0) for i in range(300)))
    capture(model, torch.arange(4.0)[None]).save(path := tmp_path / "deep.safetensors")
    page = visit("/layers")
    upload(page, path)
    expect(page.locator("tbody tr")).to_have_count(16)
    page.get_by_role("button", name="Next page").click()
    expect(page.locator("tbody td").first).to_have_text("16")
    page.get_by_text("Marked only").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody td").first).to_have_text("250")

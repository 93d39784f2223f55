import csv

import pytest
import safetensors.torch
import torch
from playwright.sync_api import expect
from torch import nn

from instnorm_core.models.capture import capture
from tests.browser.driver import go_to, panel, point_in, settle

NAME = "=![x](y) <b>z</b> :red[w]"


def upload(page, path):
    page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(path)
    page.wait_for_timeout(500)
    settle(page)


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
    expect(page.get_by_text("1 of 2 layers is marked: float16 overflow in 1.")).to_be_visible()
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
    expect(main.get_by_text("Captured in [a](b).safetensors")).to_be_visible()
    page.mouse.move(*point_in(panel(page, "Range"), 1, 3**0.5))
    expect(page.locator(".hovertext")).to_contain_text(NAME)
    expect(main.locator("a[href], img, b")).to_have_count(0)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8").splitlines())
    assert [row["layer"] for row in rows] == ["0", f"'{NAME}"]


def test_a_click_in_the_demo_picks_a_layer(visit):
    page = visit("/layers")
    expect(page.get_by_text("untrained demo")).to_be_visible()
    page.mouse.click(*point_in(panel(page, "Range"), 2, 1))
    settle(page)
    go_to(page, "Match")
    expect(page.get_by_test_id("stSidebar")).to_contain_text("pruned.norm of the untrained demo")
    expect(page.get_by_text("(N, C, H, W) = (1, 16, 64, 64)").last).to_be_visible()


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

import re

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from tests.browser.driver import enter, go_to, npy, panel, point_in, serve, settle, upload


def traffic(page):
    """Reload the page, and list the sizes of its websocket messages: (sent, received)."""
    sent, received = [], []

    def watch(socket):
        socket.on("framesent", lambda frame: sent.append(len(frame)))
        socket.on("framereceived", lambda frame: received.append(len(frame)))

    page.on("websocket", watch)
    page.reload()
    settle(page)
    return sent, received


def test_a_cold_deep_link_opens_its_page_with_its_settings(visit):
    page = visit("/match?dims=3d&N=4&C=16&D=3&H=8&W=9&seed=7")
    expect(page.get_by_text("Our output matches torch.nn.InstanceNorm3d.")).to_be_visible()
    expect(page.get_by_text("(N, C, D, H, W) = (4, 16, 3, 8, 9)")).to_be_visible()
    expect(page.get_by_label("Seed", exact=True)).to_have_value("7")
    expect(page.get_by_text("isn't valid")).to_have_count(0)


def test_a_shape_change_reaches_the_page_the_url_and_the_next_page(visit):
    page = visit()
    enter(page, "C", 5)
    page.get_by_text("1d", exact=True).click()
    expect(page.get_by_text("10 groups of 4 values")).to_be_visible()
    go_to(page, "Distributions")
    expect(page.get_by_text("(N, C, L) = (2, 5, 4)")).to_be_visible()
    expect(page).to_have_url(re.compile(r"/distributions\?(?=.*C=5)(?=.*dims=1d)"))


def test_a_link_with_invalid_values_says_so(visit):
    page = visit("/?N=-1&dims=4d&C=5&eps=nan&sample=9")
    for refused in ("N=-1", "dims=4d", "eps=nan", "sample=9"):
        expect(page.get_by_text(f"{refused} isn't valid")).to_be_visible()
    expect(page.get_by_text("(N, C, H, W) = (2, 5, 4, 4)")).to_be_visible()


def test_hover_lights_the_group_everywhere_without_the_server(visit):
    page = visit()
    sent, _ = traffic(page)
    before = len(sent)
    page.mouse.move(*point_in(panel(page, "Before"), 2.5, 1.5))
    expect(page.locator(".lit")).to_have_count(4)
    x, y = point_in(panel(page, "Mean"), 2, 1)
    box = panel(page, "Mean").locator(".lit").bounding_box()
    assert (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) == pytest.approx(
        (x, y), abs=2
    )
    assert len(sent) == before


def test_a_click_picks_a_value_and_the_pick_follows(visit):
    page = visit()
    page.mouse.click(*point_in(panel(page, "Before"), 2.85, 1.4))
    expect(page.get_by_text("x[1, 2, 1, 3]")).to_be_visible()
    expect(panel(page, "Group n=1, c=2, after")).to_be_visible()
    page.mouse.click(*point_in(panel(page, "Mean"), 1, 1))
    expect(page.get_by_text("x[1, 1, 1, 3]")).to_be_visible()
    go_to(page, "Match")
    expect(page.get_by_label("Pick c")).to_have_value("1")
    expect(page).to_have_url(re.compile(r"(?=.*sample=1)(?=.*channel=1)(?=.*value=7)"))


def test_the_keyboard_reaches_any_of_thousands_of_groups(visit):
    page = visit("/?N=64&C=512")
    expect(page.get_by_text("Showing groups 1 to 256 of 32,768")).to_be_visible()
    enter(page, "Pick n", 63)
    enter(page, "Pick c", 511)
    expect(panel(page, "Before").get_by_text("n=63, c=496")).to_be_visible()
    enter(page, "C", 3)
    expect(page.get_by_text("x[63, 2, 0, 0]")).to_be_visible()
    expect(page).to_have_url(re.compile(r"channel=2\b"))


def test_zoom_survives_a_new_seed(visit):
    page = visit("/distributions?H=32&W=32")
    chart = panel(page, "All values, before")
    page.mouse.move(*point_in(chart, -2, 50))
    page.mouse.down()
    page.mouse.move(*point_in(chart, 1, 50), steps=5)
    page.mouse.up()
    draws = chart.get_attribute("data-draws")
    enter(page, "Seed", 3)
    assert int(chart.get_attribute("data-draws")) == int(draws) + 1
    shown = chart.evaluate("panel => panel.firstChild._fullLayout.xaxis.range")
    assert shown == pytest.approx([-2, 1], abs=0.1)


def test_zooming_out_picks_nothing(visit):
    page = visit()
    chart = panel(page, "Before")
    page.mouse.move(*point_in(chart, 1.1, 0.2))
    page.mouse.down()
    page.mouse.move(*point_in(chart, 2.8, 1.8), steps=5)
    page.mouse.up()
    page.wait_for_timeout(500)
    page.mouse.dblclick(*point_in(chart, 2.5, 1.5))
    page.wait_for_timeout(500)
    settle(page)
    assert chart.evaluate("panel => panel.firstChild._fullLayout.xaxis.range") == [0, 3]
    expect(page.get_by_text("x[0, 0, 0, 0]")).to_be_visible()


def test_play_steps_through_the_stages(visit):
    page = visit("/distributions")
    page.get_by_role("button", name="Play").click()
    for stage in ("raw", "centred", "scaled", "affine"):
        panel(page, f"Each group, {stage}").wait_for()


def test_an_upload_survives_a_page_switch_and_a_bad_file(visit):
    page = visit()
    upload(page, "mine.npy", npy(np.arange(70, dtype=np.float32).reshape(2, 5, 7)))
    expect(page.get_by_text("10 groups of 7 values")).to_be_visible()
    go_to(page, "Match")
    upload(page, "![x](y) www.example.com :red[z].npy", b"not an array")
    error = page.get_by_test_id("stSidebar").get_by_test_id("stAlert")
    expect(error).to_contain_text("![x](y) www.example.com :red[z].npy")
    expect(error.locator("a, img")).to_have_count(0)
    expect(page.get_by_text("(N, C, L) = (2, 5, 7)").first).to_be_visible()


@pytest.mark.parametrize("path", ["/", "/distributions", "/match"])
def test_what_is_sent_is_bounded(visit, path):
    _, received = traffic(visit(f"{path}?N=64&C=64&H=80&W=80&data=large+offset&dtype=float64"))
    assert 10_000 < sum(received) < 500_000


def test_the_server_listens_on_loopback_only(server):
    sockets = psutil.Process(server.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_charts_load_under_a_base_path(visit):
    with serve("--server.baseUrlPath=team/norm") as server:
        for path in ("/team/norm", "/team/norm/match"):
            expect(visit(path, at=server.url).locator(".main-svg").first).to_be_visible()

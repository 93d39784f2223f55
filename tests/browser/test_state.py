"""What is listed, what is computed and what the link opens always agree."""

import io
import os
import random
import re
import time

import numpy as np
import psutil
import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from instnorm_core import capture
from tests.browser.driver import (
    choose,
    download,
    enter,
    go_to,
    npy,
    npz,
    press,
    serve,
    settle,
    shared_link,
    upload,
)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def main(page):
    return page.get_by_test_id("stMain")


def sidebar(page):
    return page.get_by_test_id("stSidebar")


def listed(page):
    return sidebar(page).locator("[class*=st-key-file_] [data-testid=stCaptionContainer]")


def captured(tmp_path, x, **options):
    norm = nn.InstanceNorm1d(x.shape[1], **options)
    capture(nn.Sequential(norm), torch.from_numpy(x)).save(path := tmp_path / "model.safetensors")
    return path.read_bytes()


def test_an_upload_outlives_a_reload_and_its_tab_until_it_is_removed(visit):
    page = visit()
    upload(page, "mine.npy", npy(noise(2, 5, 7)))
    page.reload()
    expect(main(page)).to_contain_text("(2, 5, 7)")
    other, url = page.context.new_page(), page.url
    page.goto("about:blank")
    other.goto(url)
    expect(main(other)).to_contain_text("(2, 5, 7)")
    expect(listed(other)).to_have_text(["mine.npy"])
    press(other, "Remove")
    expect(main(other)).to_contain_text("(2, 3, 4, 4)")
    expect(listed(other)).to_have_count(0)
    other.go_back()
    expect(main(other)).to_contain_text("the link's file was removed")


def test_a_click_while_a_file_is_unpacked_loses_neither(visit, tmp_path):
    page = visit()
    np.savez_compressed(path := tmp_path / "slow.npz", a=np.zeros((1, 4, 4000, 4000), np.uint8))
    with page.expect_response(lambda response: response.request.method == "PUT"):
        page.locator(".st-key-upload_shelf input[type=file]").set_input_files(path)
    page.wait_for_timeout(100)
    page.get_by_role("button", name="Share").dispatch_event("click")
    expect(page.get_by_test_id("stPopoverBody")).to_contain_text("data=your+file")
    expect(main(page)).to_contain_text("(1, 4, 4000, 4000)")


def test_choosing_a_file_that_another_tab_has_removed_says_so(visit):
    page = visit()
    for name in "ab":
        upload(page, f"{name}.npy", npy(noise(2, 5, 7)))
    other = page.context.new_page()
    other.goto(page.url)
    press(other, "Remove")
    page.get_by_role("combobox", name="Show one of").click()
    page.get_by_role("option", name="a.npy").click()
    expect(main(page)).to_contain_text("the link's file was removed")


def test_a_link_that_names_no_file_never_opens_a_refused_one(visit):
    page = visit()
    upload(page, "good.npy", npy(noise(2, 5, 7)))
    page.goto(page.url.partition("?")[0] + "?data=your+file")
    for _ in range(2):
        upload(page, "pooled.npy", npy(noise(2, 16, 1, 1)))
    expect(listed(page)).to_have_text(["good.npy", "pooled.npy"])
    expect(main(page)).to_contain_text("(2, 5, 7)")


def test_two_changes_on_a_slow_connection_are_both_kept(visit):
    page = visit("/?seed=1")
    page.evaluate(
        """() => {
            const send = WebSocket.prototype.send;
            WebSocket.prototype.send = function (data) {
                setTimeout(send.bind(this, data.slice()), 4000);
            };
        }"""
    )
    for label in "NC":
        field = page.get_by_label(label, exact=True).and_(page.locator("input"))
        field.fill("5")
        field.press("Enter")
        page.wait_for_timeout(3000)
    expect(main(page)).to_contain_text("(5, 5, 4, 4)")


def test_after_a_long_break_the_page_says_what_expired_and_takes_the_first_change(visit):
    with serve(env=os.environ | {"INSTNORM_KEEP_MINUTES": "0.01"}) as server:
        page = visit(at=server.url)
        upload(page, "mine.npy", npy(noise(2, 5, 7)))
        page.evaluate(
            """() => {
                const send = WebSocket.prototype.send;
                WebSocket.prototype.send = function (data) {
                    window.socket = this;
                    send.call(this, data);
                };
            }"""
        )
        enter(page, "Pick c", 1)
        page.route("**/_stcore/**", lambda route: route.abort())
        page.evaluate("socket.close()")
        page.wait_for_timeout(4000)
        page.unroute_all()
        expect(main(page)).to_contain_text("mine.npy has expired", timeout=90_000)
        enter(page, "C", 7)
        expect(page).to_have_url(re.compile("C=7"))


def test_back_leaves_a_short_link_to_the_tour(visit):
    page = visit("/match?C=7")
    page.goto(page.url.partition("?")[0] + "?tour=1")
    for _ in range(2):
        settle(page)
        page.go_back()
    expect(main(page)).to_contain_text("(2, 7, 4, 4)")


def test_an_abandoned_upload_is_freed_with_no_other_visitor_and_the_page_says_so(visit):
    settings = {"INSTNORM_KEEP_MINUTES": "0.05", "INSTNORM_MEMORY_GB": "0.5"}
    with serve(env=os.environ | settings) as server:
        page, process = visit(at=server.url), psutil.Process(server.pid)
        upload(page, "large.npy", npy(np.ones((1, 40, 10**6 // 4), np.float32)))
        expect(main(page)).to_contain_text("(1, 40, 250000)")
        page.wait_for_timeout(5000)  # A connected browser keeps its file for any time.
        page.reload()
        expect(main(page)).to_contain_text("(1, 40, 250000)")
        settle(page)
        url, full = page.url, process.memory_info().rss
        page.goto("about:blank")
        deadline = time.monotonic() + 60
        while process.memory_info().rss > full - 60e6:  # The upload, and torch's output.
            assert time.monotonic() < deadline
            time.sleep(0.2)
        page.wait_for_timeout(2000)
        page.goto(url)
        expect(main(page)).to_contain_text("large.npy has expired")


def test_uploads_of_every_kind_count_towards_the_budget(visit, tmp_path):
    with serve(env=os.environ | {"INSTNORM_MEMORY_GB": "0.05"}) as server:
        page = visit("/layers", at=server.url)
        many_groups = captured(tmp_path, noise(1000, 1500, 2))
        press(page, "Use your own captures")
        upload(page, "groups.safetensors", many_groups, shelf="expected")
        expect(main(page)).to_contain_text("groups.safetensors needs about")
        page.keyboard.press("Escape")
        go_to(page, "Diagnose")
        press(page, "Use your own files")
        for shelf in "xy":
            upload(page, f"{shelf}.npy", npy(noise(2, 4, 10**6)), shelf=shelf)
        expect(main(page)).to_contain_text(re.compile(r"y.npy needs .* uploads hold 0.032 GB"))


def test_a_file_that_cannot_be_shown_leaves_the_last_one_and_its_arrays(visit):
    page = visit()
    upload(page, "good.npz", npz(a=noise(2, 6, 5, 3), b=noise(2, 5, 7)))
    page.get_by_text("channels last", exact=True).click()
    for name, content in {
        "pooled.npy": npy(noise(2, 16, 1, 1)),
        "spectra.npz": npz(a=noise(2, 3, 4) + 1j, b=noise(2, 3, 4) + 1j),
    }.items():
        upload(page, name, content)
        expect(sidebar(page)).to_contain_text(f"{name} is listed, but isn't shown")
        expect(main(page)).to_contain_text("(N, C, H, W) = (2, 3, 6, 5)")
    choose(page, "Show one of", "b (2, 5, 7)")
    expect(main(page)).to_contain_text("(N, C, L) = (2, 5, 7)")
    choose(page, "Show one of", "a (2, 6, 5, 3)")
    expect(main(page)).to_contain_text("(N, C, H, W) = (2, 3, 6, 5)")


def test_a_picked_layer_follows_a_new_capture_and_shows_the_settings_in_use(visit, tmp_path):
    page = visit("/layers?as_captured=false")
    press(page, "Use your own captures")
    upload(page, "model.safetensors", captured(tmp_path, noise(2, 5, 7)), shelf="expected")
    page.keyboard.press("Escape")
    choose(page, "Load a layer", "0")
    newer = captured(tmp_path, noise(2, 4, 9), eps=1e-3, affine=True)
    press(page, "Use your own captures")
    upload(page, "model.safetensors", newer, shelf="expected")
    page.keyboard.press("Escape")
    go_to(page, "Groups")
    expect(main(page)).to_contain_text("(N, C, L) = (2, 4, 9)")
    page.get_by_text("ε, affine, dtype and device").click()
    expect(sidebar(page)).to_contain_text("ε = 0.001. γ = 1, 1, 1 and 1.")

    go_to(page, "Diagnose")
    x = noise(2, 3, 8) / 10
    both = npz(x=x, y=nn.functional.instance_norm(torch.from_numpy(x)).numpy())
    press(page, "Use your own files")
    for shelf in "xy":
        upload(page, "both.npz", both, shelf=shelf)
    expect(main(page)).to_contain_text("Matches.")
    upload(page, "cut.npy", npy(x)[:-9], shelf="y")
    page.keyboard.press("Escape")
    expect(main(page).get_by_test_id("stAlert").first).to_contain_text("Can't load cut.npy")


def test_share_holds_what_the_page_shows(visit):
    page = visit("/diagnose")
    press(page, "Share")
    report = download(page, "Report that works offline").decode().rpartition("</style>")[2]
    assert "ε is 0.001, not 1e-5" in report
    assert "Our output matches" not in report
    x, y = (np.load(io.BytesIO(download(page, "x and y")))[name] for name in "xy")
    assert y.shape == np.moveaxis(x, 1, -1).shape
    page = visit("/photos")
    press(page, "Share")
    assert download(page, "Report that works offline").count(b'<img src="data:image/jpeg') == 9
    expect(page.get_by_role("button", name="Tensors and statistics")).to_have_count(0)


def test_a_default_that_follows_another_control_is_the_same_in_another_browser(visit):
    page = visit("/compare")
    enter(page, "C", 12)
    shown = main(page).inner_text()
    assert main(visit(shared_link(page), at="")).inner_text() == shown


def test_a_hidden_control_keeps_its_value(visit):
    page = visit("/?N=9&batched=false")
    go_to(page, "Match")
    page.get_by_text("Batched", exact=True).click()
    expect(main(page)).to_contain_text("(9, 3, 4, 4)")
    expect(page.get_by_text("isn't valid")).to_have_count(0)


@pytest.mark.parametrize("path", ["photos", "diagnose", "layers", "by-hand"])
def test_a_page_shows_and_needs_only_its_own_controls(visit, path):
    page = visit(f"/{path}?H=1&W=1")
    expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
    expect(page.get_by_label("H", exact=True)).to_have_count(0)


def test_what_a_link_cannot_give_is_said_in_view(visit):
    expect(
        visit("/photos?photo1=your+file").get_by_text("No file is loaded yet")
    ).to_be_in_viewport()
    page = visit("/groups?C=5&table=yes")
    expect(page.get_by_text("table=yes isn't valid")).to_be_in_viewport()
    expect(main(page)).to_contain_text("(2, 5, 4, 4)")


def test_leaving_the_tour_after_a_reload_and_with_a_double_click(visit):
    page = visit("/match?C=7")
    press(page, "Take the tour")
    press(page, "Next")
    page.reload()
    settle(page)
    page.get_by_role("link", name="Leave the tour").dblclick()
    expect(page).to_have_url(re.compile(r"/match\?C=7$"))
    expect(main(page)).to_contain_text("(2, 7, 4, 4)")


def test_a_double_click_removes_one_file(visit):
    page = visit()
    for name in ("a.npy", "b.npy", "c.npy"):
        upload(page, name, npy(noise(2, 5, 7)))
    box = page.get_by_role("button", name="Remove").first.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 20, box["y"] + box["height"] / 2)
        page.wait_for_timeout(300)
    settle(page)
    expect(listed(page)).to_have_text(["b.npy", "c.npy"])


def test_what_is_set_on_a_page_with_its_own_default_follows_to_the_next(visit):
    page = visit("/compare")
    enter(page, "Pick c", 5)
    picked = page.url
    go_to(page, "Match")
    expect(main(page)).to_contain_text("(2, 6, 4, 4)")
    page.go_back()
    expect(page).to_have_url(picked)


def test_back_gets_past_a_short_link_to_a_step(visit):
    page = visit("/?tour=4")
    expect(page).to_have_url(re.compile("/distributions"))
    for _ in range(2):
        page.go_back()
        settle(page)
    expect(page).to_have_url(re.compile(r"/\?tour=4$"))


def view_of(page):
    """The page's address, the tensor that it computed on, the pick, and the tour's step."""
    layout = re.search(r"\([NCDHWL, ]+\) = \([\d, ]+\)", main(page).inner_text())
    return (
        page.url,
        layout and layout[0],
        [field.input_value() for field in page.get_by_label("Pick c", exact=True).all()],
        re.findall(r"\d+ of \d+ ·", main(page).inner_text()),
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_random_walk(visit, seed):
    """Each action is one history entry, to which Back returns, and which a new tab opens alike."""
    rng, page, files = random.Random(seed), visit(), {}
    history, fresh = [view_of(page)], page.context.new_page()

    def new_file():
        name = f"file{len(files)}.npy"
        files[name] = 2, 20 + len(files), 7
        upload(page, name, npy(noise(*files[name])))
        assert str(files[name]) in view_of(page)[1]

    def pick():
        enter(page, "Pick c", int(view_of(page)[2] == ["0"]))

    def change_page():
        titles = {"Groups", "Distributions", "Match"} - {page.title().partition(" ·")[0]}
        go_to(page, rng.choice(sorted(titles)))

    def tour():
        on = page.get_by_role("link", name="Leave the tour").count()
        press(page, rng.choice(["Next", "Next", "Leave the tour"]) if on else "Take the tour")

    for _ in range(14):
        has_tensor = page.get_by_label("Pick c", exact=True).count()
        action = rng.choice([change_page, tour, "reload", "back", *[new_file, pick] * has_tensor])
        if action == "reload":
            page.reload()
        elif action == "back" and history[1:]:
            history.pop()
            page.go_back()
        elif callable(action):
            action()
            if view_of(page) != history[-1]:
                history.append(view_of(page))
        settle(page)
        assert view_of(page) == history[-1]
        if page.get_by_label("Pick c", exact=True).count():
            assert listed(page).all_inner_texts() == list(files)
            for name, shape in files.items():
                said = f"{name} is read as" in sidebar(page).inner_text()
                assert said == (str(shape) in history[-1][1])
        fresh.goto(page.url)
        settle(fresh)
        assert view_of(fresh) == history[-1]

import io
import os
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image
from playwright.sync_api import expect

from instnorm_ui import launcher
from tests.browser.driver import ROOT, go_to, serve, settle
from tests.browser.test_dashboard import npy, upload

INSTNORM = (sys.executable, "-c", "from instnorm_ui.launcher import main; main()")


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def sidebar(page):
    return page.get_by_test_id("stSidebar")


def expect_layout(page, layout):
    expect(page.get_by_test_id("stMain").get_by_text(layout).first).to_be_visible()


def pick(page, option):
    sidebar(page).get_by_role("combobox", name="Show one of").click()
    page.get_by_role("option", name=option).click()
    settle(page)


def test_the_reading_is_shown_changed_kept_and_not_passed_on(visit):
    page = visit()
    upload(page, "keras.npy", npy((noise(6, 8, 8, 3) * 9).astype(np.int16)))
    for said in ("from int16 to float32", "also be 3d, (C, D, H, W)", "looks channels-last"):
        expect(sidebar(page)).to_contain_text(said)
    page.get_by_text("channels last", exact=True).click()
    expect(sidebar(page)).to_contain_text("read as (N, H, W, C) = (6, 8, 8, 3)")
    expect(sidebar(page)).not_to_contain_text("looks channels-last")
    expect_layout(page, "(N, C, H, W) = (6, 3, 8, 8)")
    page.get_by_text("3d unbatched").click()
    settle(page)
    go_to(page, "Match")
    expect_layout(page, "(C, D, H, W) = (3, 6, 8, 8)")
    upload(page, "next.npy", npy(noise(2, 3, 4, 5)))
    expect_layout(page, "(N, C, H, W) = (2, 3, 4, 5)")


def test_an_invalid_reading_can_be_corrected_and_a_vector_replaces_nothing(visit):
    page = visit()
    upload(page, "grey.npy", npy(noise(5, 7, 1)))
    expect(page.get_by_text("A group needs at least 2 values")).to_be_visible()
    page.get_by_text("channels last", exact=True).click()
    expect_layout(page, "(N, C, L) = (5, 1, 7)")
    upload(page, "bias.npy", npy(noise(5)))
    expect(sidebar(page)).to_contain_text("needs 2 to 5 axes")
    expect_layout(page, "(N, C, L) = (5, 1, 7)")


def test_a_pick_among_arrays_survives_a_page_switch_a_bad_pick_and_a_bad_file(visit):
    page, key = visit(), "![x](y) <b>z</b>"
    shapes = {"a": (2, 3, 4), "bias": (3,), key: (2, 3, 5, 6)}
    tensors = {name: torch.from_numpy(noise(*shape)) for name, shape in shapes.items()}
    tensors["spectrum"] = tensors["a"] + 1j
    torch.save(tensors, file := io.BytesIO())
    upload(page, "several.pt", file.getvalue())
    expect_layout(page, "(N, C, L) = (2, 3, 4)")
    expect(sidebar(page)).to_contain_text("Not listed: 1")
    pick(page, key)
    go_to(page, "Match")
    pick(page, "spectrum")
    expect(sidebar(page)).to_contain_text("holds complex64")
    upload(page, "cut.pt", file.getvalue()[:-99])
    expect(sidebar(page)).to_contain_text("truncated")
    expect(sidebar(page)).to_contain_text(f"{key} in several.pt")
    expect(sidebar(page).get_by_test_id("stCaptionContainer").locator("img, b")).to_have_count(0)
    expect_layout(page, "(N, C, H, W) = (2, 3, 5, 6)")
    pick(page, "a (2, 3, 4)")
    expect_layout(page, "(N, C, L) = (2, 3, 4)")


def test_an_image_needs_no_second_look_and_no_other_visitor_sees_it(visit):
    page = visit()
    Image.fromarray((noise(20, 3, 3) * 9 + 99).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    upload(page, "PHOTO.PNG", file.getvalue())
    expect_layout(page, "(N, C, H, W) = (1, 3, 20, 3)")
    expect(sidebar(page)).to_contain_text("0 to 1")
    expect(sidebar(page)).not_to_contain_text("could also be")
    expect(visit("/?data=your+file").get_by_text("No file is loaded yet")).to_be_visible()


def test_the_command_opens_every_session_on_its_file_and_on_no_other(visit, tmp_path):
    tensors = {"a": torch.ones(2, 3, 4), "b": torch.from_numpy(noise(2, 3, 5, 6)).bfloat16()}
    safetensors.torch.save_file(tensors, path := tmp_path / "mine.safetensors")
    np.save(other := tmp_path / "other.npy", noise(7, 7, 7))
    flags = "--server.baseUrlPath", "norm", str(path), "--key", "b"
    with serve(*flags, command=INSTNORM, env=os.environ | {"PYTHONPATH": str(ROOT)}) as server:
        path.unlink()
        first = visit("/norm", at=server.url)
        expect_layout(first, "(N, C, H, W) = (2, 3, 5, 6)")
        expect_layout(first, "bfloat16")
        pick(first, "a (2, 3, 4)")
        expect_layout(first, "(N, C, L) = (2, 3, 4)")
        second = visit(f"/norm/match?file={other}&loaded={other}&key=a", at=server.url)
        expect_layout(second, "(N, C, H, W) = (2, 3, 5, 6)")
        expect_layout(visit("/norm?data=standard+normal&C=9", at=server.url), "(2, 9, 4, 4)")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "activations.npy --server.port 9000"),
        (["missing.npy"], 1, "No such file"),
        (["--server.port", "9000", "cut.npy"], 1, "cut.npy. It is truncated"),
        (["bias.npy"], 1, "2 to 5 axes"),
        (["bias.npy", "cut.npy"], 1, "A capture is a safetensors file"),
        (["a", "b", "c"], 2, "one file or two captures"),
        (["--version"], 0, "instnorm, version 0."),
        (["--key", "x"], 2, "no FILE"),
    ],
)
def test_the_command_explains_itself(arguments, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.npy").write_bytes(npy(noise(2, 3, 4))[:-1])
    np.save("bias.npy", noise(3))
    result = CliRunner().invoke(launcher.main, arguments)
    assert (result.exit_code, message in result.output) == (status, True)
    assert result.output.count("\n") < 24

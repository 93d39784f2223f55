"""Who can reach the server, what it reaches itself, and `show`."""

import os
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import torch
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from instnorm_core import InstNormError, capture
from instnorm_ui import show
from tests.browser.driver import ROOT, serve
from tests.browser.test_files import INSTNORM
from tests.support import normal

# Streamlit's look-ups of this machine's addresses, replaced so that using one ends the server.
WITHOUT_LOOKUPS = """
import os
from streamlit import net_util
from streamlit.web import cli
net_util.get_external_ip = net_util.get_internal_ip = lambda: os._exit(1)
cli.main()
"""


def accepts(server, host):
    """Whether our own server, on loopback, starts a session for a request that names `host`."""
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        try:
            with connect(f"ws://{host}/_stcore/stream", sock=connection, origin=f"http://{host}"):
                return True
        except InvalidStatus:
            return False


def test_on_loopback_other_host_names_are_refused_but_a_tunnel_s_port_is_not(server):
    assert accepts(server, "localhost:9999")
    assert accepts(server, "[::1]:9999")
    assert not accepts(server, "other.test")


def test_a_reverse_proxy_s_name_can_be_allowed():
    with serve("--server.allowedHosts=proxy.test") as server:
        assert accepts(server, "proxy.test")


def test_a_shared_server_takes_any_name_and_looks_up_no_address(visit):
    command = sys.executable, "-c", WITHOUT_LOOKUPS, "run", str(ROOT / "app.py")
    with serve("--server.address=0.0.0.0", command=command) as server:
        assert accepts(server, "workstation.test:8501")
        expect(visit(at=server.url).locator(".main-svg").first).to_be_visible()


def test_the_command_opens_a_capture_on_layers_and_on_every_page(visit, tmp_path):
    capture(torch.nn.InstanceNorm1d(5), normal(2, 5, 7)).save(path := tmp_path / "m.safetensors")
    with serve(str(path), command=INSTNORM, env=os.environ | {"PYTHONPATH": str(ROOT)}) as server:
        expect(visit("/layers", at=server.url).get_by_text("m.safetensors").first).to_be_visible()
        expect(visit(at=server.url).get_by_test_id("stMain")).to_contain_text("(2, 5, 7)")


def test_show_serves_a_copy_with_its_options_until_it_is_closed(visit, notebook):
    x = np.array([[0, 10], [2, 30]], np.float32)
    dashboard = show(x, batched=False, channels_last=True, eps=0, bias=[5, 0], open_browser=False)
    x[:] = 0
    try:
        page = visit(dashboard.url.replace("localhost", "127.0.0.1"), at="")
        expect(page.get_by_text("4 here, and 4 in torch")).to_be_visible()
        assert f'<iframe src="{dashboard.url}"' in notebook(dashboard)[0]["text/html"]
    finally:
        dashboard.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(dashboard.url).port))


def test_show_listens_on_loopback_ends_with_a_killed_parent_and_leaves_no_files(visit, tmp_path):
    script = (
        "import torch, instnorm_core, instnorm_ui\n"
        "captured = instnorm_core.capture(torch.nn.InstanceNorm1d(5), torch.rand(2, 5, 7))\n"
        "print(instnorm_ui.show(captured, open_browser=False).url, flush=True)\n"
        "input()"
    )
    env = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=env, **pipes) as parent:
        url = parent.stdout.readline().strip().replace("localhost", "127.0.0.1")
        expect(visit(url, at="").get_by_role("cell", name="InstanceNorm1d")).to_be_visible()
        [child] = psutil.Process(parent.pid).children()
        assert {s.laddr.ip for s in child.net_connections() if s.status == "LISTEN"} == {
            "127.0.0.1"
        }
        parent.kill()
    deadline = time.monotonic() + 30
    while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([np.ones(5)], "Batched input is"), ([np.ones((2, 3, 4))] * 2, "got ndarray, ndarray")],
)
def test_show_refuses_bad_input_where_it_was_called(arguments, message):
    with pytest.raises(InstNormError, match=message):
        show(*arguments)

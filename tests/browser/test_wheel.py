import os
import subprocess
import sys
import zipfile

from playwright.sync_api import expect

from tests.browser.driver import ROOT, serve


def test_the_wheel_runs_from_any_folder(visit, tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={tmp_path}",
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    packages = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert packages == {"instnorm_core", "instnorm_ui"}

    command = sys.executable, "-c", "from instnorm_ui.launcher import main; main()"
    with serve(command=command, env=os.environ | {"PYTHONPATH": str(site)}) as server:
        expect(visit("/distributions", at=server.url).locator(".main-svg").first).to_be_visible()

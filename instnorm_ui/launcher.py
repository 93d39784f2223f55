"""The `instnorm` command: `streamlit run` on the dashboard, with any of Streamlit's flags."""

import sys
from pathlib import Path

from streamlit.web import cli


def main() -> None:
    package = Path(__file__).parent
    # A wheel carries the dashboard inside this package; a checkout has it at the top.
    folder = package / "dashboard" if (package / "dashboard").is_dir() else package.parent
    cli.main(["run", str(folder / "app.py"), *sys.argv[1:]], prog_name="instnorm")

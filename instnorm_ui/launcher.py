"""The `instnorm` command: `streamlit run` on the dashboard, with any of Streamlit's flags."""

from pathlib import Path
from typing import Any

import click
from streamlit.web import cli


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("file", required=False)
@click.option("--key", metavar="NAME", help="Which array to open, where FILE holds several.")
@cli.configurator_options
def main(file: str | None, key: str | None, **flags: Any) -> None:
    """Open the Instance Normalization dashboard, on FILE if one is given.

    FILE is .npy, .npz, .safetensors, .pt, .pth, PNG, JPEG, TIFF, .nii or .nii.gz. Everyone who can
    reach the dashboard sees it.

    Every flag of `streamlit run` works too, before or after FILE:

    \b
      instnorm activations.npy --server.port 9000
      instnorm --server.address 0.0.0.0    share it on your network
      instnorm --server.headless true      open no browser
    """
    if file is not None:
        _load(file, key)
    elif key is not None:
        raise click.UsageError("--key picks an array in FILE, but no FILE was given.")
    package = Path(__file__).parent
    # A wheel carries the dashboard inside this package; a checkout has it at the top.
    folder = package / "dashboard" if (package / "dashboard").is_dir() else package.parent
    click.get_current_context().invoke(cli.main_run, target=str(folder / "app.py"), **flags)


def _load(path: str, key: str | None) -> None:
    """Before the server starts, so that a bad file is reported where it was typed."""
    # These import torch, which --help shouldn't wait for.
    from instnorm_core.data.files import open_path
    from instnorm_core.errors import InstNormError
    from instnorm_ui.upload import launch_on

    try:
        launch_on(open_path(path), Path(path).name, key)
    except InstNormError as error:
        raise click.ClickException(str(error)) from None


for option in main.params:  # Streamlit's flags would fill several screens of --help.
    if isinstance(option, click.Option) and option.name != "key":
        option.hidden = True

"""The `instnorm` command: `streamlit run` on the dashboard, with any of Streamlit's flags."""

from typing import Any

import click
from streamlit.web import cli

from instnorm_ui import __version__
from instnorm_ui.process import APP


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("files", nargs=-1, metavar="[FILE [SECOND]]")
@click.version_option(__version__, prog_name="instnorm")
@click.option("--key", metavar="NAME", help="Which array to open, where FILE holds several.")
@cli.configurator_options
def main(files: tuple[str, ...], key: str | None, **flags: Any) -> None:
    """Open the Instance Normalization dashboard, on FILE if one is given.

    FILE holds an array, an image, a volume or a model capture. SECOND is a capture to compare with
    it. Everyone who can reach the dashboard sees them.

    Every flag of `streamlit run` works too, before or after FILE:

    \b
      instnorm activations.npy --server.port 9000
      instnorm --server.address 0.0.0.0    share it on your network
      instnorm --server.headless true      open no browser
    """
    if len(files) > 2:
        raise click.UsageError(f"It takes one file or two captures, but got {len(files)} files.")
    if files:
        _load(files, key)
    elif key is not None:
        raise click.UsageError("--key picks an array in FILE, but no FILE was given.")
    click.get_current_context().invoke(cli.main_run, target=str(APP), **flags)


def _load(paths: tuple[str, ...], key: str | None) -> None:
    """Before the server starts, so that a bad file is reported where it was typed."""
    # These import torch, which --help shouldn't wait for.
    from instnorm_core.errors import InstNormError
    from instnorm_ui.launched import launch_on_files

    try:
        launch_on_files(paths, key)
    except InstNormError as error:
        raise click.ClickException(str(error)) from None


for option in main.params:  # Streamlit's flags would fill several screens of --help.
    if isinstance(option, click.Option) and option.name not in ("key", "version"):
        option.hidden = True

"""The Share menu: a link to this view, a report of this page, and its numbers as files."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import streamlit as st

from instnorm_core.markup import markdown_table
from instnorm_core.plotting.document import Document
from instnorm_ui import link
from instnorm_ui.state import PageRun, tab
from instnorm_ui.text import caption


def offer(label: str, name: str, write: Callable[[], Any]) -> None:
    """Add a file to the menu. `write` runs later, outside the page, and only if it is wanted."""
    tab().run.downloads[name] = label, write


def menu() -> None:
    """Draw it after the page, which by then has said what it shows."""
    run = tab().run
    with st.popover("Share", icon=":material/share:", key="share", on_change="rerun") as popover:
        if not popover.open:
            return
        st.markdown("**Copy link** to this view")
        url = link.current_url()
        st.code(url, None, wrap_lines=True)
        if run.uses_uploads:
            st.warning("An upload can't travel in a link. Send the file too, or the report.")
        if "//127.0.0.1" in url or "//localhost" in url:
            caption("This address works for anyone who runs instnorm on their own machine.")
        files = {"instnorm-report.html": ("Report that works offline", lambda: report(run))}
        for name, (label, write) in (files | run.downloads).items():
            label = f"{label} (.{name.split('.')[-1]})"
            st.download_button(
                label, write, name, icon=":material/download:", width="stretch", on_click="ignore"
            )
        caption("To save a chart as PNG, hover over it and click the camera.")


def report(run: PageRun) -> str:
    """What the page showed, followed by what it was computed on and with."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "numba"))
    facts = run.facts | {"versions": versions}
    table = markdown_table([{"setting": name, "value": value} for name, value in facts.items()])
    return Document([*run.notices, *run.shown, "## Settings", table]).html()

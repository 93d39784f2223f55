"""The Share menu: a link to this view, a report, and the numbers as files."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.measure.exports import statistics_file, tensors_file
from instnorm_core.report import html_report
from instnorm_ui import link, tour
from instnorm_ui.text import note
from instnorm_ui.view import View


def menu(view: View) -> None:
    """Draw it after the page, so that the link has the page's controls too."""
    with st.popover("Share", icon=":material/share:", key="share", on_change="rerun") as popover:
        if not popover.open:
            return
        st.markdown("**Copy link** to this view")
        url = link.current_url(tour.departures())
        st.code(url, None, wrap_lines=True)
        if link.uses_uploads():
            st.warning("An upload can't travel in a link. Send the file too, or the report.")
        if "//127.0.0.1" in url or "//localhost" in url:
            note("This address works for anyone who runs instnorm on their own machine.")
        case, source = view.case, view.settings.source
        data = (
            source.data.name
            if isinstance(source.data, Loaded)
            else f"{source.data}, seed {source.seed}"
        )
        files: dict[str, tuple[str, Callable[[], Any]]] = {
            "Report that works offline": (
                "instnorm-report.html",
                partial(html_report, case, data, view.pick),
            ),
            "Tensors and statistics": ("instnorm-tensors.npz", partial(tensors_file, case)),
            "Statistics of every group": ("instnorm-groups.csv", partial(statistics_file, case)),
        }
        for label, (name, write) in files.items():
            label = f"{label} (.{name.split('.')[-1]})"
            st.download_button(
                label, write, name, icon=":material/download:", width="stretch", on_click="ignore"
            )
        note("To save a chart as PNG, hover over it and click the camera.")

"""The chart component. Unlike st.plotly_chart, it redraws in place and reports heatmap clicks."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import plotly
import streamlit as st
from starlette.responses import FileResponse
from starlette.routing import Route

from instnorm_core.measure.window import Pick
from instnorm_core.plotting.style import Figure, to_json
from instnorm_ui.state import tab

# Relative, so that it resolves under any base path. The version lets browsers keep it for good.
PLOTLY_URL = f"plotly-{plotly.__version__}.min.js"
MIN_WIDTH = 330  # Pixels that a chart needs before it moves to the next row.
_SOURCES = {
    kind: (files("instnorm_ui") / f"chart.{kind}").read_text("utf-8") for kind in ("js", "css")
}


def plotly_route() -> Route:
    """Serve the plotly.js in plotly's own package, so that nothing loads from the internet."""
    script = str(files("plotly") / "package_data" / "plotly.min.js")
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    base = st.get_option("server.baseUrlPath").strip("/")
    path = "/".join(["", *filter(None, [base, PLOTLY_URL])])
    return Route(path, lambda _request: FileResponse(script, headers=headers))


@cache
def _component(_runtime: object) -> Callable[..., Any]:
    """A component is registered with one runtime, and each test has a runtime of its own."""
    html = '<div class="instnorm-charts"></div>'
    return st.components.v2.component(
        "charts", html=html, js=_SOURCES["js"], css=_SOURCES["css"], isolate_styles=False
    )


def charts(
    key: str,
    figures: Sequence[Figure],
    *,
    min_width: int = MIN_WIDTH,
    revision: object = None,
    pick: Pick | None = None,
    on_click: Callable[[dict[str, Any]], None] = lambda _click: None,
) -> None:
    """Figures side by side, wrapping where there is no room.

    Args:
        key: A name that is unique on the page.
        figures: What to draw.
        min_width: The pixels that a figure needs before it moves to the next row.
        revision: Zoom lasts until this changes.
        pick: The group to outline. Without one, clicks do nothing.
        on_click: Takes a click's `sample` and `channel`, and its `value` if the figure has values.
    """

    def clicked() -> None:
        if click := st.session_state[key].click:
            on_click(click)

    tab().run.shown.append(list(figures))
    data = {
        "plotly": PLOTLY_URL,
        "figures": [to_json(spec) for spec in figures],
        "minWidth": min_width,
        "revision": str(revision),
        "pick": pick._asdict() if pick else None,
    }
    is_new = key not in st.session_state
    drawn = _component(st.runtime.get_instance())(key=key, data=data, on_click_change=clicked)
    if is_new and drawn.click:  # The server has restarted, and had no callback for this click.
        on_click(drawn.click)
        st.rerun()

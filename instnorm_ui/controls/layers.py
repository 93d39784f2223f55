"""The Layers page's choice of captures, its list of layers, and its table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.features.layers.examples import EXAMPLES
from instnorm_core.measure.exports import csv_file
from instnorm_core.measure.window import Pick
from instnorm_core.plotting.style import Figure
from instnorm_ui import captures, link, shelf, text
from instnorm_ui.captures import BOTH, BUILT_IN, EXPECTED, GOT, LAYER, OWN, Layers
from instnorm_ui.chart import charts
from instnorm_ui.share import offer

if TYPE_CHECKING:
    from pandas import DataFrame

HOW_TO = """\
Install the package into your model's environment. In your copy of instnorm, run
`pip install ".[onnx]"`. Then:
```python
from instnorm_core import capture

capture(model, x).save("expected.safetensors")
capture("model.onnx", x).save("got.safetensors")  # Or another torch model, to compare with.
```
Several inputs go in a tuple, and keyword ones in `kwargs=`. `norms=[MyNorm]` adds hand-written
modules. If a file would pass 2 GiB, pick some layers: `layers="decoder.*"`."""
_PAGE_ROWS = 16


def source(replies: DeltaGenerator) -> None:
    """Draw the choice among the built-in network, its examples and the visitor's captures."""
    uploaded = {OWN: [EXPECTED], BOTH: [EXPECTED, GOT]}
    own = [
        name
        for name, shelves in uploaded.items()
        if all(map(shelf.choice_id, shelves)) or name in (captures.wanted(), captures.usual())
    ]
    options = [BUILT_IN, *EXAMPLES, *own]
    link.choice("Show", "capture", options, captures.usual(), label_visibility="collapsed")
    labels = {EXPECTED: "A capture of the run that is right", GOT: "A second run, to compare"}
    with st.popover("Use your own captures", icon=":material/upload_file:"):
        for key, label in labels.items():
            shelf.shelf(
                label,
                key,
                captures.open_capture,
                on_choose=_show_uploads,
                on_empty=partial(_show_uploads, emptied=True),
                replies=replies,
                help=HOW_TO,
            )


def _show_uploads(*, emptied: bool = False) -> None:
    expected, got = shelf.choice_id(EXPECTED), shelf.choice_id(GOT)
    # A second capture on its own asks for both, so that the page says what is missing.
    both = got and (expected or not emptied)
    link.put({"capture": BOTH if both else OWN if expected else None})


def clickable(layers: Layers, figures: Sequence[Figure]) -> None:
    """Draw charts along the layers. A click picks one."""
    names, picked = list(layers.calls), _picked(layers)
    charts(
        "layers",
        figures,
        revision=id(layers),
        pick=Pick(0, -1 if picked is None else picked),
        on_click=lambda click: captures.pick(names[click["channel"]]),
    )


def details(
    layers: Layers, rows: list[dict[str, str]], marks: str, table: Callable[[], "DataFrame"]
) -> None:
    """Draw the list of layers, links to the picked one, and the table.

    Args:
        layers: What the page shows.
        rows: The table as text, with a row for each layer.
        marks: The column that is empty unless a layer deserves a look.
        table: Gives the whole table, for downloading.
    """
    offer("A row for every layer", "instnorm-layers.csv", lambda: csv_file(table()))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        _picker(layers, [bool(row[marks]) for row in rows])
        if _picked(layers) is not None:
            for label, path in ("Diagnose it", "diagnose"), ("See its groups", ""):
                link.page_link(label, path, link.values(), icon=":material/arrow_forward:")
        only_marked = link.bound(st.toggle, "Marked only", "marked")
        st.download_button(
            "Download CSV",
            lambda: csv_file(table()),
            "layers.csv",
            "text/csv",
            icon=":material/download:",
            on_click="ignore",
        )
    rows = [row for row in rows if row[marks] or not only_marked]
    area, pages = st.container(key="layer_table"), -(-len(rows) // _PAGE_ROWS)
    page = st.pagination(pages, key=f"rows_{id(layers)}_{only_marked}") if pages > 1 else 1
    with area:
        if rows:
            text.table(rows[(page - 1) * _PAGE_ROWS : page * _PAGE_ROWS])
        else:
            text.say("No layer is marked.")


def _picked(layers: Layers) -> int | None:
    """Which of these layers is the data of the other pages."""
    names = list(layers.calls)
    name = link.checked("layer", None, names)
    return names.index(name) if name and link.get("data") in (None, LAYER) else None


def _picker(layers: Layers, marked: list[bool]) -> None:
    """It shows what the sidebar holds, so it empties when other data takes the layer's place."""
    names = list(layers.calls)

    def pick() -> None:
        if (index := st.session_state.capture_layer) is not None:
            captures.pick(names[index])

    st.session_state.capture_layer = _picked(layers)
    st.selectbox(
        "Load a layer into every page",
        range(len(names)),
        format_func=lambda i: f"{i} · {names[i][:200]}{' ⚠' * marked[i]}",
        key="capture_layer",
        placeholder="Type a name, or click in a chart",
        on_change=pick,
    )

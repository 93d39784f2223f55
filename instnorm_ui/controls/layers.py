"""The Layers page's uploader, its rows, and its list of layers."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.features.layers.rows import LayerRow, layer_row, table_pages
from instnorm_core.markup import markdown_table
from instnorm_ui import captures, link, shelf
from instnorm_ui.captures import Survey
from instnorm_ui.text import say

HOW_TO = """\
```python
from instnorm_core import capture

capture(model, example_input).save("model.safetensors")
```
Several inputs go in a tuple, and keyword ones in `kwargs=`. If the file would pass 2 GiB, pick
some layers: `layers="decoder.*"`."""
_QUICK_VALUES, _QUICK_LAYERS = 2**22, 50  # Up to these, a progress bar would only flicker.


def rows(survey: Survey) -> list[LayerRow]:
    """Each is computed once: a run that a click cuts short leaves its rows to the next."""
    calls, progress = survey.capture.calls, st.empty()
    slow = len(calls) > _QUICK_LAYERS or sum(c.input.numel() for c in calls) > _QUICK_VALUES
    for i in range(len(survey.rows), len(calls)):
        if slow and i % (1 + len(calls) // 100) == 0:
            progress.progress(i / len(calls), f"Checking layer {i + 1:,} of {len(calls):,}…")
        survey.rows[i : i + 1] = [layer_row(calls[i])]  # Another tab may be at the same row.
    progress.empty()
    return survey.rows


def uploader(replies: DeltaGenerator) -> None:
    with st.container(width=250):
        shelf.shelf(
            "Your model's capture",
            captures.EXPECTED,
            captures.open_capture,
            on_choose=lambda: link.put({"capture": captures.OWN}),
            on_empty=lambda: link.put({"capture": None}),
            replies=replies,
            help=HOW_TO,
        )


def switch() -> None:
    """Between the built-in network and the upload, once there is one."""
    if shelf.choice_id(captures.EXPECTED):
        options = [captures.BUILT_IN, captures.OWN]
        link.choice("Show", "capture", options, captures.usual(), label_visibility="collapsed")


def picked(survey: Survey) -> int | None:
    """Which of these layers is the data of the other pages."""
    names = list(survey.layers)
    name = link.checked("layer", None, names)
    return names.index(name) if name and link.get("data") in (None, captures.LAYER) else None


def picker(rows: list[LayerRow], picked: int | None) -> None:
    """It shows what the sidebar holds, so it empties when other data takes the layer's place."""

    def pick() -> None:
        if (index := st.session_state.capture_layer) is not None:
            captures.pick(rows[index].name)

    st.session_state.capture_layer = picked
    st.selectbox(
        "Load a layer into every page",
        range(len(rows)),
        format_func=lambda i: f"{i} · {rows[i].name[:200]}{' ⚠' * bool(rows[i].marks)}",
        key="capture_layer",
        placeholder="Type a name, or click in a chart",
        on_change=pick,
    )


def table(survey: Survey, rows: list[LayerRow], *, only_marked: bool) -> None:
    pages = table_pages(rows, only_marked=only_marked)
    area = st.container(key="layer_table")
    number = st.pagination(len(pages), key=f"rows_{id(survey)}_{only_marked}") if pages[1:] else 1
    with area:
        say(markdown_table(pages[number - 1]) if pages else "No layer is marked.")

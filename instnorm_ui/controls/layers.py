"""The capture that a visitor is looking at, its rows, and picking one of its layers."""

from functools import cache

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.features.layers.rows import LayerRow, layer_row, table_pages
from instnorm_core.models.capture_file import Capture, load_capture
from instnorm_core.models.demo_network import demo_capture
from instnorm_ui import link, upload
from instnorm_ui.text import markdown_table

HOW_TO = """\
```python
from instnorm_core import capture

capture(model, example_input).save("model.safetensors")
```
Several inputs go in a tuple, and keyword ones in `kwargs=`. If the file would pass 2 GiB, pick
some layers: `layers="decoder.*"`."""
_DEMO, _OWN = "demo", "your capture"
_QUICK_VALUES, _QUICK_LAYERS = 2**22, 50  # Up to these, a progress bar would only flicker.


class Survey:
    """A capture's layers as the sidebar takes them, and their rows as far as they are known."""

    def __init__(self, title: str, capture: Capture) -> None:
        self.title, self.calls = title, capture.calls
        self.layers = [
            Loaded(f"{call.name} of {title}", call.input, layer=call.layer) for call in self.calls
        ]
        self._rows: dict[int, LayerRow] = {}

    def rows(self) -> list[LayerRow]:
        """Each is computed once: a run that a click cuts short leaves its rows to the next."""
        total, progress = len(self.calls), st.empty()
        slow = total > _QUICK_LAYERS or sum(c.input.numel() for c in self.calls) > _QUICK_VALUES
        for i, call in enumerate(self.calls):
            if i not in self._rows:
                if slow and i % (1 + total // 100) == 0:
                    progress.progress(i / total, f"Checking layer {i + 1:,} of {total:,}…")
                self._rows[i] = layer_row(call)
        progress.empty()
        return [self._rows[i] for i in range(total)]

    def index(self, data: str | Loaded) -> int | None:
        """Which layer the sidebar's data is, if it is one of these."""
        return next((i for i, layer in enumerate(self.layers) if layer is data), None)

    def pick(self, index: int) -> None:
        """Make a layer the data of every page. Call it from a callback."""
        st.session_state.update(picked_layer=self.layers[index], data=upload.LAYER)


@cache
def demo() -> Survey:
    return Survey("the untrained demo", demo_capture())


def shown() -> Survey:
    own = st.session_state.get("capture_shown") == _OWN and st.session_state.get("capture")
    return own or demo()


def uploader() -> str | None:
    """Keep the last capture that loaded, across pages, and return why a later file didn't."""
    state = st.session_state

    def load() -> None:
        state.capture_error = None
        if file := state.capture_file:
            try:
                state.capture = Survey(file.name, load_capture(file))
            except InstNormError as error:
                state.capture_error = str(error)
            else:
                state.capture_shown = _OWN

    upload.file_input("Your model's capture", "capture_file", load, help=HOW_TO, width=250)
    return state.get("capture_error") if state.get("capture_file") else None


def switch() -> None:
    """Between the demo and the upload, once there is one."""
    if "capture" in st.session_state:
        st.segmented_control(
            "Show",
            [_DEMO, _OWN],
            key="capture_shown",
            required=True,
            persist_state="session",
            label_visibility="collapsed",
        )


def picker(survey: Survey, rows: list[LayerRow], picked: int | None) -> None:
    """It shows what the sidebar holds, so it empties when other data takes the layer's place."""

    def pick() -> None:
        if (index := st.session_state.capture_layer) is not None:
            survey.pick(index)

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
    area.markdown(markdown_table(pages[number - 1]) if pages else "No layer is marked.")


def follow_link() -> None:
    """Pick the demo's layer that the link names. Call it before the sidebar is drawn."""
    if (asked := st.session_state.link_asked.pop("layer", None)) is None:
        return
    names = [call.name for call in demo().calls]
    if asked in names:
        demo().pick(names.index(asked))
    else:
        link.refuse(
            f"The link's layer={asked[:40]} isn't valid: it takes one of {', '.join(names)}."
        )


def keep_in_link(data: str | Loaded) -> bool:
    """Name the sidebar's data in the URL if it is a layer of the demo, and say whether it is."""
    index = demo().index(data) if isinstance(data, Loaded) and data.layer else None
    name = None if index is None else demo().calls[index].name
    if name is None:
        st.query_params.pop("layer", None)
    elif st.query_params.get("layer") != name:
        st.query_params["layer"] = name
    return name is not None

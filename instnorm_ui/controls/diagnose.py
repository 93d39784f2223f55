"""The two tensors that the Diagnose page compares: an example, or the user's own files."""

from typing import Any

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.settings import Settings, Source
from instnorm_core.features.diagnose.examples import EXAMPLES, example
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import layout_of
from instnorm_ui import upload
from instnorm_ui.link import bound, mark_upload
from instnorm_ui.view import View

_OWN = "your files"


def pair(view: View) -> tuple[Case, Loaded, str]:
    """Draw the controls. Return what was intended, the output that came, and their source."""
    state = st.session_state

    def use_files() -> None:
        state.example = _OWN

    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = [*EXAMPLES, _OWN]
        name: Any = bound(
            st.selectbox, "Example", "example", options=options, width=220, persist_state="session"
        )
        with st.popover("Use your own files", icon=":material/upload_file:"):
            x = upload.file_slot("The layer's input, x", "diagnose_x", use_files)
            y = upload.file_slot("The other implementation's output, y", "diagnose_y", use_files)
            st.caption("Without x, the sidebar's tensor is the input.")
        batched = not x or x.tensor.ndim > 2
        if name == _OWN and x and y:
            if x.tensor.ndim in (3, 4):  # Other ranks have only one reading.
                batched = bound(
                    st.toggle, "Batch axis", "has_batch", value=True, persist_state="session"
                )
            st.button("Forget x", on_click=lambda: state.pop("diagnose_x"), type="tertiary")

    if name in EXAMPLES or not y:
        if name == _OWN:
            st.info(
                "Add the output y under **Use your own files**. Until then, here is an example."
            )
        name = name if name in EXAMPLES else options[0]
        return *example(name), f"{EXAMPLES[name].story} Examples don't use the sidebar."
    mark_upload()
    source = f"x is {x.name if x else 'the tensor in the sidebar'}, and y is {y.name}."
    notes = [*(x.notes if x else ()), *y.notes, "The intended ε, γ and β are the sidebar's."]
    return _case(view, x, batched) if x else view.case, y, " ".join([source, *notes])


def _case(view: View, x: Loaded, batched: bool) -> Case:
    """The sidebar's layer on another tensor, kept for as long as neither changes."""
    layout = layout_of(x.tensor.shape, batched)
    settings = Settings(Source(x, layout.shape, batched), view.settings.layer)
    if st.session_state.get("diagnose_case", (None,))[0] != settings:
        st.session_state.diagnose_case = settings, settings.case(x.tensor)
    return st.session_state.diagnose_case[1]  # type: ignore[no-any-return]

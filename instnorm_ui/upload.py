"""The sidebar's uploader, and how the axes of the file are read."""

import streamlit as st

from instnorm_core.data.files import Loaded, read_tensor
from instnorm_core.errors import InstNormError
from instnorm_ui.text import note, show_error

UPLOAD = "your file"


def uploader() -> Loaded | None:
    """The last file that loaded. A later one that doesn't load leaves it in place."""
    st.file_uploader("Your own tensor (.npy)", key="file", on_change=_load)
    if error := st.session_state.get("file_error"):
        show_error(error)
    return st.session_state.get("loaded")


def reading(loaded: Loaded) -> bool:
    """Whether the first axis is the batch. Only ranks 3 and 4 leave that open."""
    rank = loaded.tensor.ndim
    note(f"{loaded.name}, shape {tuple(loaded.tensor.shape)}.", *loaded.notes)
    if rank in (3, 4):
        return st.toggle(
            "Batched", value=True, key=f"batched_{id(loaded)}", persist_state="session"
        )
    return rank > 2


def _load() -> None:
    state = st.session_state
    state.file_error = None
    if state.file:
        try:
            state.loaded, state.data = read_tensor(state.file, state.file.name), UPLOAD
        except InstNormError as error:
            state.file_error = str(error)

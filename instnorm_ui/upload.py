"""The sidebar's uploader, and how the axes of the file are read."""

from collections.abc import Callable

import streamlit as st

from instnorm_core.data.files import Loaded, read_tensor
from instnorm_core.errors import InstNormError
from instnorm_ui.text import note, show_error

UPLOAD = "your file"


def file_slot(label: str, key: str, on_load: Callable[[], None] = lambda: None) -> Loaded | None:
    """An uploader that keeps the last file that loaded, across pages and later bad files."""
    state = st.session_state

    def load() -> None:
        state[f"{key}_error"] = None
        if file := state[f"{key}_file"]:
            try:
                state[key] = read_tensor(file, file.name)
            except InstNormError as error:
                state[f"{key}_error"] = str(error)
            else:
                on_load()

    st.file_uploader(label, key=f"{key}_file", on_change=load)
    if error := state.get(f"{key}_error"):
        show_error(error)
    return state.get(key)


def uploader() -> Loaded | None:
    """The sidebar's file. Loading one makes it the data."""
    return file_slot(
        "Your own tensor (.npy)", "loaded", lambda: st.session_state.update(data=UPLOAD)
    )


def use(loaded: Loaded) -> None:
    """Make a tensor the data of every page. Call it from a callback."""
    st.session_state.update(loaded=loaded, data=UPLOAD)


def reading(loaded: Loaded) -> bool:
    """Whether the first axis is the batch. Only ranks 3 and 4 leave that open."""
    rank = loaded.tensor.ndim
    note(f"{loaded.name}, shape {tuple(loaded.tensor.shape)}.", *loaded.notes)
    if loaded.layer:
        return loaded.layer.batched
    if rank in (3, 4):
        return st.toggle(
            "Batched", value=True, key=f"batched_{id(loaded)}", persist_state="session"
        )
    return rank > 2

"""Users' files in a session: uploaders, the pick among a file's arrays, and the launcher's file."""

from collections.abc import Callable
from math import prod
from typing import Any, BinaryIO

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.data.axes import showable
from instnorm_core.data.files import Loaded, TensorFile
from instnorm_core.errors import InstNormError
from instnorm_core.norm.layout import MAX_VALUES
from instnorm_ui import memory
from instnorm_ui.text import note, show_error

UPLOAD, LAYER = "your file", "picked layer"
_FORMATS = "NumPy (.npy, .npz), .safetensors, torch (.pt, .pth), PNG, JPEG, TIFF or NIfTI."

# What every new session starts with. Only the launcher sets it, so no visitor can name a path.
launched: dict[str, Loaded | TensorFile] = {}


def launch_on(file: BinaryIO, name: str, key: str | None = None) -> None:
    """Make a file the data of all sessions to come, which share one copy of it."""
    opened = TensorFile(file, name)
    loaded = opened.read(_likeliest(opened) if key is None else key)
    showable({"": tuple(loaded.tensor.shape)}, loaded.name)
    launched.update(loaded=loaded, loaded_arrays=opened)


def file_input(label: str, key: str, on_change: Callable[[], None], **options: Any) -> None:
    """An uploader that reports each file once. Streamlit reports it again after `switch_page`."""

    def changed() -> None:
        file_id = getattr(st.session_state[key], "file_id", None)
        if file_id != st.session_state.get(f"{key}_id"):
            st.session_state[f"{key}_id"] = file_id
            on_change()

    st.file_uploader(label, key=key, on_change=changed, **options)


def file_slot(
    label: str,
    key: str,
    on_load: Callable[[], None] = lambda: None,
    *,
    replies: DeltaGenerator | None = None,
) -> Loaded | None:
    """An uploader that keeps the last file that loaded, across pages and later bad files.

    Errors, and the pick among several arrays, go under it or else into `replies`.
    """
    state = st.session_state
    upload, arrays, pick, error = (f"{key}_{part}" for part in ("file", "arrays", "pick", "error"))

    def load(read: Callable[[], Loaded]) -> None:
        try:
            state[key] = read()
        except InstNormError as refusal:
            state[error] = str(refusal)
        else:
            state[error] = None
            on_load()

    def read_upload() -> Loaded:
        opened = TensorFile(state[upload], state[upload].name)
        first = _likeliest(opened)
        if len(opened.shapes) > 1:
            state[arrays] = opened  # If this one fails, another can still be picked.
            return _read(opened, first)
        loaded = _read(opened, first)
        state[arrays] = None
        return loaded

    def uploaded() -> None:
        state[error] = None
        if state[upload]:
            load(read_upload)

    file_input(label, upload, uploaded, help=_FORMATS)
    with replies or st.container():
        if state.get(error):
            show_error(state[error])
        if (opened := state.get(arrays)) and len(opened.shapes) > 1:
            state[pick] = opened.key_of(state.get(key))
            _picker(opened, pick, lambda: load(lambda: _read(opened, state[pick])))
    return state.get(key)


def uploader() -> Loaded | None:
    """The sidebar's file. Loading one makes it the data."""
    for key, value in launched.items():
        st.session_state.setdefault(key, value)
    above = st.container()  # Under the uploader, a laptop's screen has ended.
    return file_slot(
        "Your own file", "loaded", lambda: st.session_state.update(data=UPLOAD), replies=above
    )


def _read(opened: TensorFile, key: str) -> Loaded:
    """A small compressed file can unpack to gigabytes, so the budget is checked first."""
    if (values := prod(opened.shapes[key])) <= MAX_VALUES:  # The loader refuses more, by name.
        memory.require(4 * values)  # Estimated as float32.
    return opened.read(key)


def _likeliest(opened: TensorFile) -> str:
    """The first array that could be an activation, or else the first matrix."""
    return min(showable(opened.shapes, opened.name), key=lambda key: len(opened.shapes[key]) == 2)


def _picker(opened: TensorFile, key: str, on_pick: Callable[[], None]) -> None:
    keys = showable(opened.shapes, opened.name)
    st.selectbox(
        f"Array, one of {len(keys):,}",
        keys,
        format_func=lambda name: f"{name} {opened.shapes[name]}",
        key=key,
        on_change=on_pick,
    )
    if others := len(opened.shapes) - len(keys):
        note(f"Not listed: {others:,} without 2 to 5 axes, or empty.")

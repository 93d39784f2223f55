"""The Photos page's own batch: choosing or uploading its photos, and showing them."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import CREDITS, as_photo, photo_batch
from instnorm_core.errors import InstNormError
from instnorm_core.features.photos.figures import jpeg
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case
from instnorm_ui.link import bound, mark_upload
from instnorm_ui.text import note, show_error
from instnorm_ui.upload import UPLOAD, file_slot

_NONE = "none"
_DEFAULTS = {"photo1": "chelsea", "photo2": "rocket", "photo3": _NONE}


def chosen_batch(eps: float) -> Case:
    """Draw a chooser for each photo. The case is kept for as long as the choices are."""
    photos = []
    for number, (column, key) in enumerate(zip(st.columns(3), _DEFAULTS, strict=True), 1):
        with column:
            photos.append(_choose(f"Photo {number}", key))
    wanted = [photo for photo in photos if photo != _NONE], eps
    if st.session_state.get("album", (None,))[0] != wanted:
        st.session_state.album = wanted, Case.of(photo_batch(wanted[0]), eps=eps)
    return st.session_state.album[1]  # type: ignore[no-any-return]


def strip(
    area: DeltaGenerator, pictures: Array, names: Sequence[str], *, captioned: bool = False
) -> None:
    """Pictures side by side, at any width."""
    columns = area.columns(len(pictures), gap="xsmall", wrap=False)
    for column, picture, name in zip(columns, pictures, names, strict=True):
        column.image(jpeg(picture), name if captioned else None, width="stretch", alt=name)


def _choose(label: str, key: str) -> str | Loaded:
    state, default = st.session_state, _DEFAULTS[key]

    def keep() -> None:
        """A file that isn't a photo leaves the last one in place."""
        try:
            state.update({f"{key}_own": as_photo(state.pop(f"{key}_upload")), key: UPLOAD})
        except InstNormError as error:
            state[f"{key}_refused"] = str(error)

    options = list(dict.fromkeys([default, *CREDITS, UPLOAD]))
    name = str(bound(st.selectbox, label, key, options=options, persist_state="session"))
    file_slot(f"Your own {label.lower()}", f"{key}_upload", keep)
    if refused := state.pop(f"{key}_refused", None):
        show_error(refused)
    if name != UPLOAD:
        return name
    if own := state.get(f"{key}_own"):
        mark_upload()
        note(f"{own.name}.", *own.notes)
        return own  # type: ignore[no-any-return]
    st.info(f"No file is loaded yet, so this is {default}.")
    return default

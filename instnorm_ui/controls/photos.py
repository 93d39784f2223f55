"""The Photos page's own batch: choosing or uploading its photos, and showing them."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import CREDITS, as_photo, photo_batch
from instnorm_core.features.photos.figures import jpeg
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case
from instnorm_core.plotting.document import Picture
from instnorm_ui import link
from instnorm_ui.shelf import YOUR_FILE, chosen, shelf
from instnorm_ui.state import tab
from instnorm_ui.text import note, pictures
from instnorm_ui.uploads import TensorUpload

_NONE = "none"
_DEFAULTS = {"photo1": "chelsea", "photo2": "rocket", "photo3": _NONE}


def chosen_batch(eps: float) -> Case:
    """Draw a chooser for each photo. The case is kept for as long as the choices are."""
    photos = []
    for number, (column, key) in enumerate(zip(st.columns(3), _DEFAULTS, strict=True), 1):
        with column:
            photos.append(_choose(f"Photo {number}", key))
    wanted = [photo for photo in photos if photo != _NONE], eps
    return tab().keep("photos", wanted, lambda: Case.of(photo_batch(wanted[0]), eps=eps))


def strip(images: Array, names: Sequence[str], *, captioned: bool = False) -> None:
    pictures(list(map(Picture, map(jpeg, images), names)), captioned=captioned)


def _choose(label: str, key: str) -> str | Loaded:
    default = _DEFAULTS[key]
    options = list(dict.fromkeys([default, *CREDITS, YOUR_FILE]))
    name = str(link.bound(st.selectbox, label, key, options=options))
    shelf(
        f"Your own {label.lower()}",
        f"{key}_file",
        partial(TensorUpload, prepare=as_photo),
        on_choose=lambda: link.put({key: YOUR_FILE}),
        on_empty=lambda: link.put({key: None}),
        in_use=name == YOUR_FILE,
    )
    if name != YOUR_FILE:
        return name
    own: Loaded | None = chosen(f"{key}_file", f"{label} is {default} instead.")
    if own:
        note(f"{label} is {own.name}.", *own.notes)
    return own or default

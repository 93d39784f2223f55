"""Choosing or uploading photos, relighting them, and showing them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import as_photo, photo_batch
from instnorm_core.features.photos.edits import Lighting
from instnorm_core.features.photos.figures import from_planes, jpeg
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case
from instnorm_core.plotting.document import Picture
from instnorm_ui import link
from instnorm_ui.shelf import YOUR_FILE, shelf
from instnorm_ui.state import tab
from instnorm_ui.style_choice import photo_at, photo_options
from instnorm_ui.text import note, pictures
from instnorm_ui.uploads import TensorUpload

_NONE = "none"
_DEFAULTS = {"photo1": "chelsea", "photo2": "rocket", "photo3": _NONE}
_CONTRASTS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0]


def chosen_batch(eps: float) -> Case:
    """Draw a chooser for each photo. The case is kept for as long as the choices are."""
    chosen = []
    for number, (column, key) in enumerate(zip(st.columns(3), _DEFAULTS, strict=True), 1):
        with column:
            chooser(f"Photo {number}", key, _DEFAULTS[key])
            chosen.append(photo := photo_at(key, _DEFAULTS[key]))
            describe(f"Photo {number}", photo)
    photos = [photo for photo in chosen if photo != _NONE]
    if len({photo.tensor.shape for photo in photos if isinstance(photo, Loaded)}) > 1:
        note("A batch has one shape, so your other photos are cropped to that of your first.")
    return tab().keep("photos", (photos, eps), lambda: Case.of(photo_batch(photos), eps=eps))


def chooser(label: str, key: str, default: str) -> None:
    """Draw the list of sample photos and an uploader. `photo_at` gives what is chosen."""
    name = link.bound(st.selectbox, label, key, options=photo_options(default))
    shelf(
        f"Your own {label.lower()}",
        f"{key}_file",
        partial(TensorUpload, prepare=as_photo),
        on_choose=lambda: link.put({key: YOUR_FILE}),
        on_empty=lambda: link.put({key: None}),
        in_use=name == YOUR_FILE,
        help="A grey or colour picture, such as a JPEG, PNG or WebP file.",
    )


def describe(label: str, photo: str | Loaded) -> None:
    """Say what was done to a user's photo."""
    if isinstance(photo, Loaded):
        note(f"{label} is {photo.name}.", *photo.notes)


def lighting(usual: Lighting) -> Lighting:
    """Draw three sliders, which stay in one row and in view on a phone."""
    st.html(Path(__file__).with_suffix(".css"))
    left, middle, right = st.container(key="lighting").columns(3, wrap=False)
    half: dict[str, Any] = {"min_value": -0.5, "max_value": 0.5, "step": 0.05}
    whole: dict[str, Any] = {"min_value": -1.0, "max_value": 1.0, "step": 0.05}
    factors: dict[str, Any] = {"options": _CONTRASTS, "format_func": "{:g}".format}
    values: list[Any] = [
        link.bound(left.slider, "Brightness", "brightness", value=usual.brightness, **half),
        link.bound(middle.select_slider, "Contrast", "contrast", value=usual.contrast, **factors),
        link.bound(right.slider, "Tint, blue to red", "tint", value=usual.tint, **whole),
    ]
    return Lighting(*values)


def strip(planes: Array, names: Sequence[str], *, captioned: bool = False) -> None:
    """Show (N, 3, H, W) bytes side by side."""
    files = (jpeg(from_planes(picture)) for picture in planes)
    pictures(list(map(Picture, files, names)), captioned=captioned)

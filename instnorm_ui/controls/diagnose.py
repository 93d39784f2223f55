"""The two tensors that the Diagnose page compares: an example, or the user's own files."""

from functools import partial
from typing import Any

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.settings import Settings, Source
from instnorm_core.features.diagnose.examples import EXAMPLES, example
from instnorm_core.measure.exports import exportable, npz_file
from instnorm_core.measure.window import Pick
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import dtype_name
from instnorm_ui import captures, link, shelf, sidebar
from instnorm_ui.share import offer
from instnorm_ui.text import notice
from instnorm_ui.uploads import TensorUpload
from instnorm_ui.view import View

_OWN = "your files"
# Each shelf's label, and the keys that it looks for in a file of several arrays.
_SHELVES = {
    "x": ("The layer's input, x", ("x", "input")),
    "y": ("The other implementation's output, y", ("y", "output", "out", "arr_1")),
}


def pair() -> tuple[Case, Loaded, str]:
    """Draw the controls. Return what was intended, the output that came, and their source."""
    row, replies = st.container(horizontal=True, vertical_alignment="bottom"), st.container()
    name: Any = link.bound(
        row.selectbox, "Example", "example", options=[*EXAMPLES, _OWN, captures.LAYER], width=220
    )
    with row.popover("Use your own files", icon=":material/upload_file:"):
        for key, (label, preferred) in _SHELVES.items():
            shelf.shelf(
                label,
                key,
                partial(TensorUpload, preferred=preferred),
                on_choose=lambda: link.put({"example": _OWN}),
                replies=replies,
            )
        st.caption("Without x, the sidebar's tensor is the input.")

    y = None
    if name == _OWN:
        y = shelf.chosen("y", 'This is an example, until you add y under "Use your own files".')
    elif name == captures.LAYER and not (y := captures.picked_layer().y):
        notice("The capture holds no output that can be diagnosed here. This is an example.")
    if y is None:
        name = name if name in EXAMPLES else next(iter(EXAMPLES))
        (case, y), source = example(name), EXAMPLES[name].story
    else:
        otherwise = "The sidebar's tensor is the input." if link.get("x") else ""
        x = shelf.chosen("x", otherwise) if name == _OWN else None
        with row:
            case = (_view_of(x) if x else sidebar.view(with_pick=False)).case
        names = f"x is {x.name if x else 'the tensor in the sidebar'}, and y is {y.name}."
        notes = [*(x.notes if x else ()), *y.notes, "The intended ε, γ and β are the sidebar's."]
        source = " ".join([names, *notes])
    offer(
        "x and y",
        "instnorm-tensors.npz",
        lambda: npz_file({"x": exportable(case.x), "y": exportable(y.tensor)} | case.parameters),
    )
    return case, y, source


def _view_of(x: Loaded) -> View:
    """The uploaded input, with the settings that the sidebar says were intended."""
    batched = x.tensor.ndim > 2
    if x.tensor.ndim in (3, 4):  # Other ranks can be read in one way only.
        batched = link.bound(st.toggle, "Batch axis", "has_batch", value=True)
    source = Source(x, tuple(x.tensor.shape), batched, dtype=dtype_name(x.tensor.dtype))
    return View.of(Settings(source, sidebar.layer()), Pick())

"""The two tensors that the Diagnose page compares: an example, or the user's own files."""

from functools import partial
from typing import Any, NamedTuple

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.settings import Settings, Source, parse_numbers
from instnorm_core.features.diagnose.examples import EXAMPLES, example
from instnorm_core.measure.exports import exportable, npz_file
from instnorm_core.measure.window import Pick
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import layout_of
from instnorm_core.norm.normalization import Stats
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


_REPEATS, _FIXED = "One number per channel. A short list repeats.", "For a layer in eval mode."
# Each field's key in the link, and its tooltip.
_PARAMETERS = {
    "γ": ("intended_gamma", _REPEATS),
    "β": ("intended_beta", _REPEATS),
    "Running mean": ("intended_mean", _FIXED),
    "Running variance": ("intended_var", _FIXED),
}


class Inputs(NamedTuple):
    """What was intended, the output that came, and a sentence on where both are from."""

    case: Case
    output: Loaded
    channels_last: bool  # Whether x's file, and so y, has the channels last.
    source: str


def inputs() -> Inputs:
    """Draw the controls, and return what they choose."""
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

    x = y = None
    if name == _OWN:
        y = shelf.chosen("y", 'This is an example, until you add y under "Use your own files".')
    elif name == captures.LAYER:
        with st.sidebar:
            x, y = captures.layer_picker()
        if y is None:
            notice("The capture holds no output that can be diagnosed here. This is an example.")
    if y is None:
        name = name if name in EXAMPLES else next(iter(EXAMPLES))
        (case, y), source, last = example(name), EXAMPLES[name].story, False
    elif x and x.layer:
        shape, dtype = tuple(x.tensor.shape), dtype_name(x.tensor.dtype)
        view = View.of(Settings(Source(x, shape, x.layer.batched, dtype=dtype), x.layer), Pick())
        case, last = view.case, False
        source = " ".join([f"x and y are the input and the output of {x.name}.", *x.notes])
    else:
        otherwise = "The sidebar's tensor is the input." if link.get("x") else ""
        x = shelf.chosen("x", otherwise)
        view = _view_of(x) if x else sidebar.view(with_pick=False)
        case, last = view.case, view.settings.source.channels_last
        names = f"x is {x.name if x else 'the tensor in the sidebar'}, and y is {y.name}."
        notes = [*(x.notes if x else ()), *y.notes, "The sidebar says what was intended."]
        source = " ".join([names, *notes])
    given = case.x.movedim(int(case.layout.batched), -1) if last else case.x
    offer(
        "x and y",
        "instnorm-tensors.npz",
        lambda: npz_file({"x": exportable(given), "y": exportable(y.tensor)} | case.parameters),
    )
    return Inputs(case, y, last, source)


def _view_of(x: Loaded) -> View:
    """The uploaded input, with settings of its own that no other page's tensor shares."""
    with st.sidebar:
        st.markdown("**What was intended**")
        batched = x.tensor.ndim > 2
        if x.tensor.ndim in (3, 4):  # Other ranks can be read in one way only.
            batched = link.bound(st.toggle, "Batch axis", "has_batch", value=True)
        last = link.bound(st.toggle, "Channels last", "x_channels_last")
        limits: dict[str, Any] = {"min_value": 0.0, "max_value": 1e30, "step": 1e-5, "format": "%g"}
        usual = link.checked("eps", 1e-5, low=0.0, high=1e30)
        eps = link.bound(st.number_input, "ε", "intended_eps", value=usual, **limits)
        texts = {
            label: link.bound(st.text_input, label, key, value="", placeholder="None", help=hint)
            for label, (key, hint) in _PARAMETERS.items()
        }
    weight, bias, mean, var = (parse_numbers(*item) if item[1] else None for item in texts.items())
    running = None if mean is var is None else Stats(mean, var)
    shape = layout_of(x.tensor.shape, batched, last).shape
    source = Source(x, shape, batched, dtype=dtype_name(x.tensor.dtype), channels_last=last)
    return View.of(Settings(source, Layer(batched, eps, weight, bias, running)), Pick())

"""The sidebar's controls. A page calls for those that it uses, and no others are shown."""

from collections.abc import Callable
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.data.axes import Reading, readings
from instnorm_core.data.files import Loaded
from instnorm_core.data.generated import KINDS, PHOTOS
from instnorm_core.data.settings import Settings, Source, devices, parse_numbers
from instnorm_core.measure.window import Pick
from instnorm_core.norm.inputs import DTYPES, dtype_name
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import MAX_VALUES, SPATIAL_AXES, Layout, layout_of, require_spread
from instnorm_ui import captures, link, shelf
from instnorm_ui.axes import reading_of
from instnorm_ui.link import bound, choice
from instnorm_ui.state import tab
from instnorm_ui.text import caption
from instnorm_ui.view import View, describe_layer

SHELF = "upload"
_DEFAULT_SIZES = {"N": 2, "C": 3, "L": 4, "D": 2, "H": 4, "W": 4}
_PHOTO_SIDE = 192
_AS_LOADED = "as loaded"


def view(*, with_pick: bool = True, usual_channels: int = _DEFAULT_SIZES["C"]) -> View:
    """Draw the controls for a tensor and a layer, and wait for this run's turn to compute on them.

    Every control is drawn before any is checked, so that a mistake can always be corrected.
    """
    with st.sidebar:
        tensor, picked, folded, files = (st.container() for _ in range(4))
    with files:
        shelf.shelf(
            "Your own file",
            SHELF,
            on_choose=lambda: link.put({"data": shelf.YOUR_FILE}),
            on_empty=lambda: link.put({"data": None} if _kind() == shelf.YOUR_FILE else {}),
            check=lambda loaded: require_spread(_usual_layout(loaded)),
            in_use=_kind() == shelf.YOUR_FILE,
        )
    if tab().link.changed and usual_channels != _DEFAULT_SIZES["C"]:
        link.put({"C": link.get("C", str(usual_channels))})  # The change follows to other pages.
    with tensor:
        data, prefix, reading, data_seed = _tensor(_DEFAULT_SIZES | {"C": usual_channels})
    with folded, st.expander("ε, affine, dtype and device"):
        make_layer = _layer(data.layer if isinstance(data, Loaded) else None)
        dtype = _dtype(data, prefix)
        device = choice("Device", "device", devices())
    source = Source(
        data, reading.shape, reading.batched, data_seed, dtype, device, reading.channels_last
    )
    source.check()
    with picked:
        pick = _pick(source.layout) if with_pick else Pick()
    return View.of(Settings(source, make_layer()), pick)


def eps(area: DeltaGenerator = st.sidebar) -> float:
    limits = {"min_value": 0.0, "max_value": 1e30, "step": 1e-5, "format": "%g"}
    return float(bound(area.number_input, "ε", "eps", value=1e-5, **limits))


def seed(area: DeltaGenerator = st.sidebar, **options: Any) -> int:
    return int(
        bound(area.number_input, "Seed", "seed", min_value=0, max_value=2**32 - 1, **options)
    )


def link_values(source: Source) -> dict[str, object]:
    """What a link needs for the sidebar to show this generated tensor."""
    layout = source.layout
    sizes = dict(zip(layout.axes, layout.shape, strict=True))
    shape = {"dims": f"{layout.dims}d", "batched": layout.batched, **sizes}
    return {"data": source.data, **shape, "seed": source.seed, "dtype": source.dtype}


def _usual_kind() -> str:
    if link.get("layer") or captures.EXPECTED in shelf.launched:
        return captures.LAYER
    return shelf.YOUR_FILE if SHELF in shelf.launched else KINDS[0]


def _kind() -> str | None:
    return link.get("data", _usual_kind())


def _usual_layout(loaded: Loaded) -> Layout:
    reading = readings(tuple(loaded.tensor.shape))[0]
    return layout_of(reading.shape, reading.batched)


def _tensor(usual_sizes: dict[str, int]) -> tuple[str | Loaded, str, Reading, int]:
    """The data, what its own controls' keys start with, how its axes are read, and the seed."""
    shape_area, row = st.container(), _row()
    kinds = [*KINDS, shelf.YOUR_FILE, captures.LAYER]
    usual = kinds.index(_usual_kind())
    kind: Any = bound(row.selectbox, "Data", "data", options=kinds, index=usual, on_change=_resize)
    loaded, prefix = None, "layer"
    if kind == captures.LAYER:
        loaded = captures.layer_picker().x
    elif kind == shelf.YOUR_FILE:
        loaded = shelf.chosen(SHELF, "This is generated data, until you upload one in the sidebar.")
        prefix, kind = shelf.choice_id(SHELF), KINDS[0]
    with shape_area:
        if loaded:
            return loaded, prefix, reading_of(loaded, prefix), 0
        return kind, "", _shape(usual_sizes), seed(row, width=76)


def _shape(usual_sizes: dict[str, int]) -> Reading:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        dims = choice("Dimensions", "dims", ["1d", "2d", "3d"], "2d", label_visibility="collapsed")
        batched = bound(st.toggle, "Batched", "batched", value=True)
    sizes = []
    for axes in ("NC" if batched else "C", SPATIAL_AXES[int(dims[0])]):
        row = _row()
        for axis in axes:
            limits = {"min_value": 1, "max_value": MAX_VALUES, "value": usual_sizes[axis]}
            sizes.append(bound(row.number_input, axis, axis, **limits))
    return Reading(tuple(sizes), batched)


def _resize() -> None:
    """Nobody recognizes a photo at the default 4 × 4."""
    if link.get("data") == PHOTOS and not (link.get("H") or link.get("W")):
        link.put({"H": _PHOTO_SIDE, "W": _PHOTO_SIDE})


def _layer(captured: Layer | None) -> Callable[[], Layer]:
    """Draw the layer's controls, and return what checks them."""
    if captured and bound(
        st.toggle, "Use the captured layer's settings", "as_captured", value=True
    ):
        caption(*(f"{name} = {text}." for name, text in describe_layer(captured).items()))
        return lambda: captured
    chosen_eps = eps(st.container())
    affine = bound(st.toggle, "Affine γ and β", "affine")
    shared = {"disabled": not affine, "help": "One number per channel. A short list repeats."}
    gamma = bound(st.text_input, "γ", "gamma", value="0.5, 1, 2", **shared)
    beta = bound(st.text_input, "β", "beta", value="-1, 0, 1", **shared)
    if not affine:
        return lambda: Layer(eps=chosen_eps)
    return lambda: Layer(
        eps=chosen_eps, weight=parse_numbers("γ", gamma), bias=parse_numbers("β", beta)
    )


def _dtype(data: str | Loaded, prefix: str) -> str:
    """A loaded tensor has a setting of its own, so that it is converted only if the user asks."""
    if not isinstance(data, Loaded):
        return str(bound(st.selectbox, "dtype", "dtype", options=list(DTYPES)))
    chosen = bound(st.selectbox, "dtype", f"{prefix}.dtype", options=[_AS_LOADED, *DTYPES])
    return dtype_name(data.tensor.dtype) if chosen == _AS_LOADED else str(chosen)


def _pick(layout: Layout) -> Pick:
    fields = {
        "sample": ("Pick n", layout.samples, 0),
        "channel": ("Pick c", layout.channels, 0),
        "value": ("Pick value", layout.group_size, Pick.usual(layout).value),
    }
    row = _row()
    return Pick(
        *(
            bound(row.number_input, label, key, min_value=0, max_value=size - 1, value=usual)
            for key, (label, size, usual) in fields.items()
        )
    )


def _row() -> DeltaGenerator:
    return st.container(horizontal=True, gap="xsmall")

"""The one sidebar: widgets in, one frozen `Settings` and a `Pick` out."""

from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.data.axes import Reading
from instnorm_core.data.files import Loaded
from instnorm_core.data.generated import KINDS, PHOTOS
from instnorm_core.data.settings import Settings, Source, devices, parse_numbers
from instnorm_core.measure.window import Pick
from instnorm_core.norm.inputs import DTYPES, dtype_name
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import MAX_VALUES, SPATIAL_AXES, Layout
from instnorm_ui import upload
from instnorm_ui.axes import reading_of
from instnorm_ui.link import bound, choice, put

_DEFAULT_SIZES = {"N": 2, "C": 3, "L": 4, "D": 2, "H": 4, "W": 4}
_PHOTO_SIDE = 192
_MISSING = {
    upload.UPLOAD: "No file is loaded yet, so this is generated data. Upload one below.",
    upload.LAYER: "No layer is picked yet, so this is generated data. Pick one on Layers.",
}
_AS_LOADED = "as loaded"


def sidebar() -> tuple[Settings, Pick]:
    """Draw every widget before checking any, so that a mistake can always be corrected."""
    with st.sidebar:
        tensor, picked, folded, files = (st.container() for _ in range(4))
    with files:
        loaded = upload.uploader()
    with tensor:
        data, reading, seed = _tensor(loaded)
    with folded, st.expander("ε, affine, dtype and device"):
        layer = data.layer if isinstance(data, Loaded) else None
        if layer and not bound(
            st.toggle, "Use the captured layer's settings", "as_captured", value=True
        ):
            layer = None
        eps, affine = _eps_and_affine(disabled=bool(layer))
        dtype = _dtype(data)
        device = choice("Device", "device", devices())
    source = Source(
        data, reading.shape, reading.batched, seed, dtype, device, reading.channels_last
    )
    source.check()
    with picked:
        pick = _pick(source.layout)
    if layer:
        return Settings(source, layer=layer), pick
    gamma, beta = (parse_numbers(name, affine[name]) if affine else None for name in "γβ")
    return Settings(source, Layer(reading.batched, eps, gamma, beta)), pick


def set_layout(layout: Layout) -> None:
    """Put a shape into the sidebar. Call it from a callback."""
    put(_shape_values(layout) | ({"data": KINDS[0]} if st.session_state.data in _MISSING else {}))


def _shape_values(layout: Layout) -> dict[str, object]:
    sizes = dict(zip(layout.axes, layout.shape, strict=True))
    return {**sizes, "dims": f"{layout.dims}d", "batched": layout.batched}


def _tensor(loaded: Loaded | None) -> tuple[str | Loaded, Reading, int]:
    shape_area = st.container()
    row = _row()
    kind: Any = bound(
        row.selectbox,
        "Data",
        "data",
        options=[*KINDS, *_MISSING],
        index=len(KINDS) if upload.launched else 0,
        on_change=_make_room_for_photos,
    )
    seed = bound(
        row.number_input,
        "Seed",
        "seed",
        min_value=0,
        max_value=2**32 - 1,
        value=0,
        width=76,
        disabled=kind in _MISSING,
    )
    given = {upload.UPLOAD: loaded, upload.LAYER: st.session_state.get("picked_layer")}.get(kind)
    with shape_area:
        if given:
            return given, reading_of(given), 0
        reading = _shape()
    if kind in _MISSING:
        st.info(_MISSING[kind])
        kind = KINDS[0]
    return kind, reading, seed


def _shape() -> Reading:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        dims = choice("Dimensions", "dims", ["1d", "2d", "3d"], "2d", label_visibility="collapsed")
        batched = bound(st.toggle, "Batched", "batched", value=True)
    sizes = []
    for axes in ("NC" if batched else "C", SPATIAL_AXES[int(dims[0])]):
        row = _row()
        for axis in axes:
            size = _DEFAULT_SIZES[axis]
            sizes.append(
                bound(
                    row.number_input,
                    axis,
                    axis,
                    min_value=1,
                    max_value=MAX_VALUES,
                    value=size,
                    persist_state="session",
                )
            )
    return Reading(tuple(sizes), batched)


def _make_room_for_photos() -> None:
    """Nobody recognizes a photo at the default 4 × 4."""
    state = st.session_state
    if state.data == PHOTOS and all(state.get(axis) == _DEFAULT_SIZES[axis] for axis in "HW"):
        state.update(H=_PHOTO_SIDE, W=_PHOTO_SIDE)


def _eps_and_affine(disabled: bool) -> tuple[float, dict[str, str]]:
    """ε, and the text of γ and β if they are turned on."""
    limits = {"min_value": 0.0, "max_value": 1e30, "step": 1e-5, "format": "%g"}
    eps = bound(st.number_input, "ε", "eps", value=1e-5, disabled=disabled, **limits)
    on = bound(st.toggle, "Affine γ and β", "affine", disabled=disabled)
    shared = {
        "disabled": disabled or not on,
        "help": "One number per channel. A short list repeats.",
    }
    gamma = bound(st.text_input, "γ", "gamma", value="0.5, 1, 2", **shared)
    beta = bound(st.text_input, "β", "beta", value="-1, 0, 1", **shared)
    return eps, {"γ": gamma, "β": beta} if on else {}


def _dtype(data: str | Loaded) -> str:
    """A file has a setting of its own, so that it is never converted unless the user asks."""
    if not isinstance(data, Loaded):
        return str(
            bound(st.selectbox, "dtype", "dtype", options=list(DTYPES), persist_state="session")
        )
    chosen = st.selectbox(
        "dtype", [_AS_LOADED, *DTYPES], key=f"dtype_{data.token}", persist_state="session"
    )
    return dtype_name(data.tensor.dtype) if chosen == _AS_LOADED else chosen


def _pick(layout: Layout) -> Pick:
    fields = {
        "sample": ("Pick n", layout.samples),
        "channel": ("Pick c", layout.channels),
        "value": ("Pick value", layout.group_size),
    }
    for key, (_, size) in fields.items():
        if st.session_state.get(key, 0) >= size:  # Streamlit would leave the old one in the URL.
            st.session_state[key] = size - 1
    row = _row()
    return Pick(
        *(
            bound(row.number_input, label, key, min_value=0, max_value=size - 1, value=0)
            for key, (label, size) in fields.items()
        )
    )


def _row() -> DeltaGenerator:
    return st.container(horizontal=True, gap="xsmall")


def widget_values(settings: Settings) -> dict[str, object]:
    """What to put into the session's state to make the sidebar show generated data's settings."""
    source = settings.source
    return {
        **_DEFAULT_SIZES,
        **_shape_values(source.layout),
        **Pick()._asdict(),
        "data": source.data,
        "seed": source.seed,
        "dtype": source.dtype,
        "eps": settings.layer.eps,
        "affine": False,
    }

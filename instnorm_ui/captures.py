"""The capture that a visitor is looking at, and the layer of it that is picked."""

from functools import cache
from typing import BinaryIO

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.features.layers.rows import LayerRow
from instnorm_core.models.capture_file import Capture, capture_bytes, load_capture
from instnorm_core.models.demo_network import demo_capture
from instnorm_ui import link, memory, shelf
from instnorm_ui.uploads import Upload

LAYER = "picked layer"
BUILT_IN, OWN = "built-in", "your capture"
EXPECTED, GOT = "expected", "got"  # The shelves: a capture, and a second one to compare with it.


class Survey:
    """A capture's layers as the sidebar takes them, and their rows as far as they are known."""

    def __init__(self, title: str, capture: Capture) -> None:
        self.title, self.capture = title, capture
        self.layers = {
            call.name: Loaded(f"{call.name} of {title}", call.input, layer=call.layer)
            for call in capture.calls
        }
        self.rows: list[LayerRow] = []


def open_capture(file: BinaryIO, name: str) -> Upload[Survey]:
    with memory.unpacking:
        memory.make_room(needed := capture_bytes(file) or 0, name)
        return Upload(name, Survey(name, load_capture(file)), needed)


@cache
def built_in() -> Survey:
    return Survey("the untrained demo", demo_capture())


def usual() -> str:
    return OWN if EXPECTED in shelf.launched else BUILT_IN


def shown() -> Survey:
    """The capture that the link's `capture` key asks for."""
    wanted = link.checked("capture", usual(), [BUILT_IN, OWN])
    own = shelf.chosen(EXPECTED, "This is the built-in network.") if wanted == OWN else None
    return own or built_in()


def pick(name: str) -> None:
    """Make a layer of the shown capture the data of every page, with its own settings."""
    link.put({"data": LAYER, "layer": name, "as_captured": None, "layer.dtype": None})


def layer_picker() -> Loaded:
    """Draw the sidebar's list of layers, and return the picked one."""
    layers = shown().layers
    name = link.bound(
        st.selectbox,
        "Layer",
        "layer",
        options=list(layers),
        on_change=lambda: pick(st.session_state.layer),
    )
    return layers[str(name)]

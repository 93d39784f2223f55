"""The sidebar's controls for how the axes of a loaded tensor are read."""

from dataclasses import replace

import streamlit as st

from instnorm_core.data.axes import Reading, readings
from instnorm_core.data.files import Loaded
from instnorm_ui.link import choice
from instnorm_ui.text import caption


def reading_of(loaded: Loaded, prefix: str) -> Reading:
    """Draw the controls. `prefix` starts their keys, so that each array has choices of its own."""
    stored = tuple(loaded.tensor.shape)
    if loaded.layer:
        reading = Reading(stored, loaded.layer.batched)
        caption(f"{loaded.name}: {reading.axes} = {stored}, as the layer read it.", *loaded.notes)
        return reading
    summary = st.empty()
    look = {"label_visibility": "collapsed", "width": "stretch"}
    options = {f"{r.dims}d {'batched' if r.batched else 'unbatched'}": r for r in readings(stored)}
    reading = options[choice("Dimensions", f"{prefix}.dims", list(options), None, **look)]
    orders = ["channels first", "channels last"]
    order = choice("Channels", f"{prefix}.order", orders, None, **look)
    reading = replace(reading, channels_last=order == "channels last")
    with summary:
        caption(f"{loaded.name} is read as {reading.axes} = {stored}.", *loaded.notes)
    if not loaded.knows_axes:
        caption(reading.alternative)
        if reading.looks_channels_last:
            st.warning("This shape looks channels-last.", icon=":material/swap_horiz:")
    return reading

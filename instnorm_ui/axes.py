"""The sidebar's controls for how the axes of a loaded tensor are read."""

from dataclasses import replace

import streamlit as st

from instnorm_core.data.axes import Reading, readings
from instnorm_core.data.files import Loaded
from instnorm_ui.text import note


def reading_of(loaded: Loaded) -> Reading:
    """The choices belong to one tensor, and stay out of the URL as the tensor does."""
    stored = tuple(loaded.tensor.shape)
    if loaded.layer:
        reading = Reading(stored, loaded.layer.batched)
        note(f"{loaded.name}: {reading.axes} = {stored}, as the layer read it.", *loaded.notes)
        return reading
    summary = st.empty()
    options = {f"{r.dims}d {'batched' if r.batched else 'unbatched'}": r for r in readings(stored)}
    reading = options[_choice("Dimensions", f"dims_{loaded.token}", list(options))]
    order = _choice("Channels", f"order_{loaded.token}", ["channels first", "channels last"])
    reading = replace(reading, channels_last=order == "channels last")
    with summary:
        note(f"{loaded.name} is read as {reading.axes} = {stored}.", *loaded.notes)
    if not loaded.knows_axes:
        note(reading.alternative)
        if reading.looks_channels_last:
            st.warning("This shape looks channels-last.", icon=":material/swap_horiz:")
    return reading


def _choice(label: str, key: str, options: list[str]) -> str:
    chosen = st.segmented_control(
        label,
        options,
        default=options[0],
        required=True,
        key=key,
        label_visibility="collapsed",
        width="stretch",
        persist_state="session",
    )
    return str(chosen)

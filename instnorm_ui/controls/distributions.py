"""A choice among steps, with a button that plays through them."""

import time

import streamlit as st

from instnorm_ui.link import choice, put

SECONDS_PER_STEP = 1.4


def player(label: str, key: str, steps: list[str]) -> str:
    """The current step, which starts as the last."""
    state = st.session_state
    if state.get("to_play"):
        put({key: state.to_play.pop(0)})
    step = choice(
        label, key, steps, steps[-1], label_visibility="collapsed", on_change=lambda: _queue([])
    )
    st.button("Play", icon=":material/play_arrow:", on_click=_queue, args=[steps])
    if state.get("to_play"):
        _advance(time.monotonic())
    return step


def _queue(steps: list[str]) -> None:
    st.session_state.to_play = list(steps)


@st.fragment(run_every=SECONDS_PER_STEP)
def _advance(since: float) -> None:
    if time.monotonic() - since > SECONDS_PER_STEP / 2:  # A fragment also runs when first drawn.
        st.rerun()

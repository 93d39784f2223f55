"""What does normalization do to the distribution of the values?"""

import time

import streamlit as st

from instnorm_core.analysis.distributions import STAGES, collapse, eps_effect, pooled, ridges
from instnorm_core.figures.distributions import (
    collapse_chart,
    eps_chart,
    pooled_histogram,
    ridgelines,
)
from instnorm_core.figures.style import NEUTRAL, OURS
from instnorm_core.wording import count
from instnorm_ui.link import choice
from instnorm_ui.text import note
from instnorm_ui.view import current

SECONDS_PER_STAGE = 1.4

view = current()
case, layout, window = view.case, view.layout, view.window
state = st.session_state

view.heading(
    "What happens to the distributions?",
    "Each group is moved and stretched. **Its shape survives**: skew, peaks and outliers stay.",
)
if state.get("to_play"):
    state.stage = state.to_play.pop(0)
with st.container(horizontal=True, vertical_alignment="center"):
    stage = choice(
        "Step",
        "stage",
        list(STAGES),
        "affine",
        label_visibility="collapsed",
        on_change=lambda: state.update(to_play=[]),
    )
    st.button(
        "Play", icon=":material/play_arrow:", on_click=lambda: state.update(to_play=list(STAGES))
    )
    if stage == "affine" and not case.affine:
        st.caption("γ = 1 and β = 0, until you turn them on in the sidebar.")

formula = STAGES[stage]
before, after = ridges(case, window, "raw"), ridges(case, window, stage)
view.charts(
    "ridges",
    [
        ridgelines("Each group, before", before, "x"),
        ridgelines(f"Each group, {stage}", after, formula),
    ],
    zoom=(window, stage),
)
note(
    window.omission,
    f"Not drawn: {count(before.left_out, 'value')} far out in these groups' tails."
    if before.left_out
    else "",
)

start, now = pooled(case, "raw"), pooled(case, stage)
view.charts(
    "pooled",
    [
        pooled_histogram("All values, before", start, "x", NEUTRAL),
        pooled_histogram(f"All values, {stage}", now, formula, OURS),
    ],
    zoom=stage,
)
note(
    f"All {layout.size:,} values are counted.",
    f"Before: {start.omission}." if start.omission else "",
    f"Now: {now.omission}." if now.omission else "",
    "One NaN or infinity turns its whole group into NaN." if now.nan > start.nan else "",
)

moved, effect = collapse(case, window, stage), eps_effect(case, window)
view.charts("statistics", [collapse_chart(moved, layout), eps_chart(effect, layout)])
note(
    moved.sentence,
    effect.sentence,
    f"The charts show {len(moved.groups)} of {layout.groups:,} groups."
    if len(moved.groups) < layout.groups
    else "",
)


@st.fragment(run_every=SECONDS_PER_STAGE)
def play_on(since: float) -> None:
    if time.monotonic() - since > SECONDS_PER_STAGE / 2:
        st.rerun()


if state.get("to_play"):
    play_on(time.monotonic())

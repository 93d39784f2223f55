"""What does normalization do to the distribution of the values?"""

import streamlit as st

from instnorm_core.features.distributions.figures import (
    collapse_chart,
    eps_chart,
    pooled_pair,
    ridgeline_pair,
)
from instnorm_core.features.distributions.stages import (
    STAGES,
    collapse,
    eps_effect,
    pooled,
    pooled_sentence,
    ridges,
)
from instnorm_ui import sidebar
from instnorm_ui.link import choice
from instnorm_ui.text import note

view = sidebar.view()
case, layout, window = view.case, view.layout, view.window

view.heading(
    "What happens to the distributions?",
    "Each group is moved and stretched. **Its shape survives**: skew, peaks and outliers stay.",
)
with st.container(horizontal=True, vertical_alignment="center"):
    stage = choice("Step", "stage", list(STAGES), "affine", label_visibility="collapsed")
    if stage == "affine" and not case.affine:
        st.caption("γ = 1 and β = 0, until you turn them on in the sidebar.")

stages = {name: ridges(case, window, name) for name in STAGES}
view.charts("ridges", ridgeline_pair(stages, stage), zoom=(window, stage))
note(stages["raw"].omission)

start, now = pooled(case, "raw"), pooled(case, stage)
view.charts("pooled", pooled_pair(start, now, stage), zoom=stage)
note(pooled_sentence(start, now))

moved, effect = collapse(case, window, stage), eps_effect(case, window)
view.charts("statistics", [collapse_chart(moved, layout), eps_chart(effect, layout)])
note(moved.sentence, effect.sentence, moved.omission)

"""Which layers of a model deserve a closer look?"""

import streamlit as st

from instnorm_core.features.layers import rows as layers
from instnorm_core.features.layers.figures import error_chart, spread_chart
from instnorm_core.markup import plain
from instnorm_core.measure.window import Pick
from instnorm_core.models.demo_network import DEMO_CREDIT
from instnorm_ui import captures, link
from instnorm_ui.chart import charts
from instnorm_ui.controls import layers as controls
from instnorm_ui.share import offer
from instnorm_ui.text import note, say, title

top, replies = st.container(horizontal=True), st.container()
with top:
    heading = st.container()
    controls.uploader(replies)

survey = captures.shown()
is_demo = survey is captures.built_in()
rows, picked = controls.rows(survey), controls.picked(survey)
with heading:
    title("Which layers deserve a closer look?")
    say(
        f"**{layers.verdict(rows)}**  \n"
        + (
            ":orange-badge[untrained demo] Random weights and built-in faults, run on a photo."
            if is_demo
            else f"Captured in {plain(survey.title)}"
        )
    )
offer("A row for every layer", "instnorm-layers.csv", lambda: layers.to_csv(rows))

charts(
    "layers",
    [spread_chart(rows), error_chart(rows)],
    revision=id(survey),
    pick=Pick(0, -1 if picked is None else picked),
    on_click=lambda click: captures.pick(rows[click["channel"]].name),
)
note(layers.extremes(rows))

with st.container(horizontal=True, vertical_alignment="bottom"):
    controls.picker(rows, picked)
    controls.switch()
    only_marked = link.bound(st.toggle, "Marked only", "marked")
    st.download_button(
        "Download CSV",
        lambda: layers.to_csv(rows),
        "layers.csv",
        "text/csv",
        icon=":material/download:",
        on_click="ignore",
    )

controls.table(survey, rows, only_marked=only_marked)

if section := link.folded("How to capture your own model", "howto"):
    section.markdown(controls.HOW_TO)
if section := link.folded("What the columns mean", "columns"):
    section.markdown(
        "- **σ² < ε**: groups in which ε outweighs the variance, and so shrinks the output. Under "
        "running statistics, σ² is the running variance.\n"
        "- **constant**: groups of one repeated value. Their own statistics turn them into β.\n"
        "- **float16 risk**: the first thing that would pass 65,504 in float16: the *input*, its "
        "*squares*, the running *variance*, or the *sums* of squares. Sums alone earn no mark, "
        "since they are safe wherever a runtime adds in float32.\n"
        "- **torch error**: the largest error of torch's module against float64, on this "
        "machine's CPU. It is marked beyond `assert_close`'s tolerances and 8 rounding units."
    )
note(DEMO_CREDIT if is_demo else "")

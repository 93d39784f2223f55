"""Which layers of a model deserve a closer look, and at which one do two runs part?"""

import streamlit as st

from instnorm_core.features.layers.figures import comparison_charts
from instnorm_core.markup import plain
from instnorm_core.models import survey
from instnorm_core.models.figures import float16_chart, spread_chart
from instnorm_ui import captures, link
from instnorm_ui.controls import layers as controls
from instnorm_ui.text import note, say, title, verdict

COMPARISON_COLUMNS = """\
Errors are root mean squares, as a share of the expected tensor's.
- **inherited**: the difference between the two runs' inputs to this layer.
- **own**: the layer's error on its own input, against the expected layer's settings.
- **gain**: the difference between the outputs, divided by the inherited one.
- **μ moved**, **σ ratio**: for the group that moved most, where the inputs differ in size.
- **fault**: *inside* the layer, or in the steps *before* it.
- **paired by**: what shows that the two are the same layer. *order* is the weakest evidence."""
SURVEY_COLUMNS = """\
- **σ² < ε**: groups in which ε outweighs the variance, and so shrinks the output. Under running
  statistics, σ² is the running variance.
- **constant**: groups of one repeated value. Their own statistics turn them into β.
- **float16 risk**: the ways of computing the layer that were off by more than 0.1 σ when they were
  run in float16 on this input. They are torch's kernel and three hand-written variances, in which
  d = x − μ.
- **groups failing**: in how many groups the worst of them failed.
- **torch error**: the largest error of torch's module against float64, on this machine's CPU. It is
  marked beyond `assert_close`'s tolerances and 8 rounding units."""

heading = st.container()
choices, replies = st.container(horizontal=True, vertical_alignment="center"), st.container()
with choices:
    controls.source(replies)
with st.container(gap=None), st.spinner("Running the network…"):
    expected, compared = captures.shown()
    rows = [] if compared else expected.rows()

if compared:
    result = compared.result
    with heading:
        title("At which layer do two runs part?")
    answer = f"**{plain(result.headline)}** {plain(' '.join([result.reason, *result.caveats]))}"
    verdict("success" if result else "warning", answer)
    controls.clickable(compared, comparison_charts(result.layers))
    note(f"This compares {expected.title} with {compared.title}.")
    controls.details(compared, result.text_rows(), "fault", result.table)
else:
    with heading:
        title("Which layers deserve a closer look?")
    say(f"**{survey.verdict(rows)}** {survey.float16_sentence(rows)}")
    controls.clickable(expected, [spread_chart(rows), float16_chart(rows)])
    source = f"These are the layers of {expected.title}."
    note(source, survey.spread_sentence(rows), survey.left_out_sentence(expected.capture))
    controls.details(expected, survey.text_rows(rows), "marks", lambda: survey.table(rows))

if section := link.folded("How to capture your own model", "howto"):
    section.markdown(controls.HOW_TO)
if section := link.folded("What the columns mean", "columns"):
    section.markdown(COMPARISON_COLUMNS if compared else SURVEY_COLUMNS)

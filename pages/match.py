"""Does our output match torch's and, if not, which one is off?"""

import streamlit as st

from instnorm_core.features.match.agreement import agreement, error_map
from instnorm_core.features.match.figures import error_group_map, error_histogram, sweep_chart
from instnorm_core.features.match.snippet import snippet
from instnorm_core.features.match.sweep import SWEEPS, sweep
from instnorm_core.measure.exports import TENSORS_FILE, tensors_file
from instnorm_ui import sidebar
from instnorm_ui.link import choice, folded
from instnorm_ui.text import Tone, code, note, table, verdict

view = sidebar.view()
case = view.case
report = agreement(case)

view.heading(
    "Does it match torch?",
    "Our kernel and torch's module, each also checked against the formula in float64.",
)
tones: dict[str, Tone] = {"matches": "success", "torch_rounding": "info", "differs": "warning"}
verdict(tones[report.verdict], f"**{report.sentence}**  \n{report.reason}")

errors = error_map(case)
view.charts("errors", [error_histogram(report), error_group_map(errors)])
table(report.table())
note(
    f"A rounding unit is {report.dtype}'s machine epsilon times the largest of 1, y, γ and β in "
    "size, so correct rounding is within ½ of one. Identical to float64 means after rounding that "
    f"to {report.dtype}.",
    errors.omission,
)

if section := folded("Where do the two part ways?", "sweep"):
    with section:
        result = sweep(case, choice("Sweep", "over", list(SWEEPS)))
        view.charts("sweep_chart", [sweep_chart(result)], zoom=result.over)
        note(result.sentence, result.sample)

if section := folded("Check it yourself, in plain NumPy and torch", "snippet"):
    with section:
        code(snippet(case))
        st.download_button(
            TENSORS_FILE, lambda: tensors_file(case), TENSORS_FILE, on_click="ignore"
        )

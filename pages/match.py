"""Does our output match torch's and, if not, which one is off?"""

import streamlit as st

from instnorm_core.features.match.agreement import agreement
from instnorm_core.features.match.figures import sweep_chart
from instnorm_core.features.match.snippet import snippet
from instnorm_core.features.match.sweep import SWEEPS, sweep
from instnorm_core.measure.exports import TENSORS_FILE, tensors_file
from instnorm_ui import sidebar
from instnorm_ui.controls.match import parameter_dtype
from instnorm_ui.link import choice, folded
from instnorm_ui.text import Tone, code, note, table, verdict

TONES: dict[str, Tone] = {"matches": "success", "torch_rounding": "info", "differs": "warning"}

view = sidebar.view()
with st.container(horizontal=True, vertical_alignment="bottom"):
    with st.container():
        view.heading(
            "Does it match torch?",
            "Our kernel and torch's module, each also checked against the formula in float64.",
        )
    layer = view.settings.layer
    if any(part is not None for part in (layer.weight, layer.bias, layer.applied_running)):
        view = parameter_dtype(view)
case = view.case
report = agreement(case)
tone = "warning" if report.non_finite else TONES[report.verdict]
verdict(tone, f"**{report.sentence}**  \n{report.reason} {report.parameters}")

view.charts("errors", report.figures())
table(report.table())
note(
    f"A rounding unit is {report.dtype}'s machine epsilon times the largest of 1, |y|, |γ| and "
    "|β|, so a correctly rounded result is within ½ of a unit. A value counts as identical to "
    f"float64's if it equals that rounded to {report.dtype}.",
    report.error_map.omission,
)

if section := folded("How do the errors grow with the offset, the scale or ε?", "sweep"):
    with section:
        result = sweep(case, choice("Sweep", "over", list(SWEEPS)))
        view.charts("sweep_chart", [sweep_chart(result)], zoom=result.over)
        note(result.sentence, result.sample)

if section := folded("Check it yourself, in plain NumPy and torch", "snippet"):
    with section:
        st.download_button(
            f"{TENSORS_FILE}, which this script reads",
            lambda: tensors_file(case),
            TENSORS_FILE,
            icon=":material/download:",
            on_click="ignore",
        )
        code(snippet(case))

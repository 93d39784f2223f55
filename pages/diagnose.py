"""Why does another implementation's output differ from what was intended?"""

from functools import partial

import streamlit as st

from instnorm_core.features.diagnose.diagnosis import remembered_diagnosis
from instnorm_core.features.diagnose.figures import error_maps, worst_group
from instnorm_core.features.diagnose.probe import probe_file
from instnorm_core.markup import plain
from instnorm_core.wording import number
from instnorm_ui.chart import charts
from instnorm_ui.controls.diagnose import pair
from instnorm_ui.text import Tone, code, note, say, title, verdict

title("Why does this output differ?")
case, output, source = pair()
result, layout = remembered_diagnosis(case, output), case.layout

facts = (
    f"x read as {layout}",
    f"y has shape {tuple(output.tensor.shape)}",
    " and ".join(dict.fromkeys(result.dtypes)),
    f"intended ε = {number(case.eps, 6)}" + (", with γ and β" if case.affine else ""),
)
say(f"{plain(source)}  \n" + " ".join(f":gray-badge[{fact}]" for fact in facts))
tones: dict[str, tuple[Tone, str]] = {
    "matches": ("success", "check_circle"),
    "explained": ("info", "lightbulb"),
    "ambiguous": ("warning", "help"),
    "unexplained": ("warning", "warning"),
}
tone, icon = tones[result.verdict]
verdict(tone, f"**{result.verdict.capitalize()}.** {plain(result.sentence)}", icon)

figures = [worst_group(result), *error_maps(result)]
charts("diagnosis", figures, min_width=270, revision=(id(case), id(output)))
note(
    result.error_sentence,
    "The shapes differ, so y's axes were lined up first."
    if output.tensor.shape != layout.shape
    else "",
    result.scatter.omission,
    result.before.groups.omission,
)

findings = list(result.findings.items())
for row in (findings[start : start + 2] for start in range(0, len(findings), 2)):
    for card, (name, finding) in zip(st.columns(len(row), border=True), row, strict=True):
        with card:
            say(f"**`{name}`**  \n{plain(finding.how)}.")
            code(finding.fix, wrap_lines=True)
            note(f"Known from {finding.known_for}.")

with st.expander("A probe input that tells causes apart", expanded=result.verdict == "ambiguous"):
    say(
        "Some inputs hide a cause: one sample makes γ and β look like running statistics, and a "
        "large group hides an unbiased variance. Run a probe through the other implementation, "
        "then load it here as x, with its output as y."
    )
    with st.container(horizontal=True):
        for label, keep_shape in (("Probe", False), ("Probe of x's shape", True)):
            st.download_button(
                label,
                partial(probe_file, layout, keep_shape=keep_shape),
                "probe.npy",
                icon=":material/download:",
                on_click="ignore",
                help="For a model with fixed shapes. It tells less." if keep_shape else None,
            )

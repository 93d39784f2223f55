"""Why does another implementation's output differ from what was intended?"""

from functools import partial

import streamlit as st

from instnorm_core.features.diagnose.diagnosis import remembered_diagnosis
from instnorm_core.features.diagnose.figures import error_maps, position_map, worst_group
from instnorm_core.features.diagnose.findings import as_sentence
from instnorm_core.features.diagnose.probe import probe_file
from instnorm_core.markup import plain
from instnorm_core.wording import number
from instnorm_ui.chart import charts
from instnorm_ui.controls.diagnose import inputs
from instnorm_ui.text import Tone, code, note, say, title, verdict

title("Why does this output differ?")
case, output, channels_last, source = inputs()
result, layout = remembered_diagnosis(case, output, channels_last), case.layout

facts = (
    f"x read as {layout}" + ", from channels last" * channels_last,
    f"y has shape {tuple(output.tensor.shape)}",
    " and ".join(dict.fromkeys(result.dtypes)),
    f"intended ε = {number(case.eps, 6)}"
    + ", with γ and β" * case.affine
    + ", with running statistics" * bool(case.running),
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

(before, *after), revision = error_maps(result), (id(case), id(output))
charts("where", [before, *[position_map(result)] * bool(result.where.values)], revision=revision)
note(
    result.lined_up,
    result.where.places,
    result.where.non_finite,
    result.before.groups.omission,
    result.where.omission,
)

findings = list(result.findings.items())
for row in (findings[start : start + 2] for start in range(0, len(findings), 2)):
    for card, (name, finding) in zip(st.columns(len(row), border=True), row, strict=True):
        with card:
            say(f"**`{name}`**  \n{plain(as_sentence(finding.how))}")
            code(finding.fix, wrap_lines=True)
            note(f"Known from {finding.known_for}.")

charts("why", [worst_group(result), *after], revision=revision)
note(result.where.statistics, result.error_sentence, result.scatter.omission)

with st.expander("A probe input that tells causes apart", expanded=result.verdict == "ambiguous"):
    say(
        "Some inputs hide a cause: one sample makes γ and β look like running statistics, and a "
        "large group hides an unbiased variance. Run a probe through the other implementation, "
        "then load it here as x, with its output as y. In Python, `verify(function)` does all "
        "of that for you."
    )
    with st.container(horizontal=True):
        for label, keep_shape in (("Probe", False), ("Probe of x's shape", True)):
            st.download_button(
                label,
                partial(probe_file, layout, keep_shape=keep_shape, channels_last=channels_last),
                "probe.npy",
                icon=":material/download:",
                on_click="ignore",
                help="For a model with fixed shapes. It tells less." if keep_shape else None,
            )

"""How does instance norm differ from batch, layer and group norm on this tensor?"""

import streamlit as st

from instnorm_core.features.compare import experiments, figures, tiling
from instnorm_core.features.compare.equivalences import equivalences
from instnorm_core.features.compare.norms import compare, default_groups, divisors, four_norms
from instnorm_core.markup import plain
from instnorm_core.measure.thumbnails import window_thumbnails
from instnorm_core.measure.window import Window
from instnorm_ui import sidebar
from instnorm_ui.link import bound, choice
from instnorm_ui.text import note, say, verdict

EXPERIMENTS = ["change a value", "swap a batch-mate", "shrink the batch", "cut into tiles"]
USUAL_CHANNELS = 6  # With the other pages' 3, group norm could only copy instance or layer norm.

view = sidebar.view(usual_channels=USUAL_CHANNELS)
case, layout, window, pick = view.case, view.layout, view.window, view.pick

with st.container(horizontal=True, vertical_alignment="bottom"):
    with st.container():
        view.heading(
            "How do the other norms differ?",
            "Only in **which values share μ and σ²**. Each frame holds one such set.",
            own_statistics=True,
        )
    choices = divisors(layout.channels)
    usual = choices.index(default_groups(layout.channels))
    groups = bound(st.selectbox, "Group norm's G", "G", options=choices, index=usual, width=120)
norms = four_norms(layout, groups)
shown = window_thumbnails(case, window, figures.PICTURE_VALUES, pick.value)
comparison = compare(case, norms, shown)
pictures = figures.norm_pictures(comparison)
view.charts("norms", pictures, zoom=window, min_width=figures.PICTURE_WIDTH)
note(
    comparison.sentence,
    comparison.coincidences,
    "All four use the input's statistics here, not the layer's running ones."
    if case.running
    else "",
    "All four apply the same γ and β." if case.affine else "",
)
note(window.omission, shown.omission, comparison.omission)

say("#### What moves an output?")
controls = st.container(horizontal=True, gap="medium")
with controls:
    experiment = choice("Experiment", "experiment", EXPERIMENTS, wrap=True)
try:
    if experiment == "shrink the batch":
        shrinking = experiments.shrink_batch(case, norms, pick.sample)
        drawn = [figures.shrinking_chart(shrinking)]
        remarks = [shrinking.sentence, shrinking.method]
    elif experiment == "cut into tiles":
        with controls:
            per_axis = int(choice("Tiles along each axis", "tiles", ["2", "3", "4"]))
        alone = Window.around(layout, pick, budget=1)
        detail = window_thumbnails(case, alone, figures.SEAM_VALUES, pick.value)
        seams = tiling.seams(case, norms, detail, per_axis)
        drawn = figures.seam_figures(seams)
        remarks = [
            seams.sentence,
            seams.shortfall,
            "Sliding-window inference does this. Batch norm is in training mode here: in eval "
            "mode its statistics are fixed, and leave no seams.",
            detail.omission,
        ]
    else:
        with controls:
            if experiment == "change a value":
                sigmas = choice(
                    "Raise the picked value by this many σ", "by", ["1", "10", "100"], "10"
                )
                disturbance = experiments.change_value(case, norms, pick, float(sigmas))
            else:
                other = choice("Swap another sample for", "mate", list(experiments.REPLACEMENTS))
                disturbance = experiments.swap_mate(case, norms, pick.sample, other)
        drawn = figures.ripple_maps(disturbance, window)
        remarks = [
            disturbance.sentence,
            "A cell is the RMS change of one channel of one sample.",
            window.omission,
        ]
    view.charts("outcome", drawn, zoom=(experiment, window), min_width=figures.PICTURE_WIDTH)
    note(*remarks, experiments.left_out(case))
except experiments.NotApplicable as reason:
    verdict("info", plain(str(reason)))

say("#### When are two norms the same?")
identities = equivalences(case, pick.sample)
say("\n".join(f"- **{claim}.** {found}" for claim, found in identities.sentences.items()))
note(identities.sample)
say(
    "**One layer's statistics don't predict a model's accuracy.** These measurements show what "
    "each norm's output depends on. To learn which norm suits a task, train with each."
)

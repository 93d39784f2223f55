"""What does instance norm remove from a photo, and what does batch norm pass on?"""

from typing import Any

import streamlit as st

from instnorm_core.data.photos import CREDIT_LINE
from instnorm_core.features.photos.edits import Lighting, relight, transfer
from instnorm_core.features.photos.figures import channel_histograms
from instnorm_core.wording import number
from instnorm_ui import sidebar
from instnorm_ui.chart import charts
from instnorm_ui.controls.photos import chosen_batch, strip
from instnorm_ui.link import bound
from instnorm_ui.text import note, say, table, title

CONTRASTS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0]

eps = sidebar.eps()

title("What does instance norm remove from a photo?")
answer = st.container()
with st.container(horizontal=True, gap="medium"):
    limits = {"min_value": -0.5, "max_value": 0.5, "step": 0.05}
    brightness = bound(st.slider, "Brightness of photo 1", "brightness", value=0.2, **limits)
    contrast: Any = bound(
        st.select_slider,
        "Contrast",
        "contrast",
        options=CONTRASTS,
        value=0.5,
        format_func="{:g}".format,
    )
    limits = {"min_value": -1.0, "max_value": 1.0, "step": 0.05}
    tint = bound(st.slider, "Tint, blue to red", "tint", value=0.3, **limits)
rows = st.container(gap="xsmall")
with st.expander("Choose other photos, or upload your own"):
    case = chosen_batch(eps)

lighting = Lighting(brightness, contrast, tint)
relit = relight(case, lighting)
with answer:
    say(relit.sentence)
with rows:
    for stage in relit.stages:
        words, frames, chart = st.columns([1.15, 3.65, 2.3], vertical_alignment="center")
        moves = {f"photo {n}": number(move, 2) for n, move in enumerate(stage.moved, 1)}
        lines = (f"{photo}: **{move}**" for photo, move in moves.items())
        with words:
            say("  \n".join([f"**{stage.name}**", ":gray[moved by]", *lines]))
        with frames:
            strip(stage.pictures, [f"{stage.name} of {photo}" for photo in moves])
        with chart:
            figure = channel_histograms("Photo 1: now (lines), before (shaded)", stage.histograms)
            charts(stage.name, [figure], revision=lighting)
    note(
        "A move is the root mean square change since before the edit. Each edit scales and shifts "
        f"whole channels, which instance norm undoes until their variance nears ε = "
        f"{number(case.eps)}. Batch norm runs in train mode.",
        relit.clipping,
        f"Computed on the CPU, on {case.layout}.",
    )

title("Colour transfer")
words, control = st.columns([4.8, 2.3], vertical_alignment="center")
words.markdown(
    "Normalize the unedited photo 1, then **scale and shift it by photo 2's statistics**. That is "
    "AdaIN on pixels; style transfer does it to a network's features."
)
limits = {"min_value": 0.0, "max_value": 1.0, "step": 0.05}
result = transfer(case, bound(control.slider, "Strength", "strength", value=1.0, **limits))
strip(result.pictures, ["Photo 1", "Photo 2", "The result"], captioned=True)
words, chart = st.columns([3, 4.1], vertical_alignment="center")
with words:
    table(result.table())
with chart:
    charts("transfer", [channel_histograms("Result (lines), photo 2 (shaded)", result.histograms)])
note(result.sentence)
note(CREDIT_LINE)

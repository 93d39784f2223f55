"""What does instance norm remove from a photo, and what does batch norm pass on?"""

import streamlit as st

from instnorm_core.data.photos import CREDIT_LINE
from instnorm_core.features.photos.edits import Lighting, relight, transfer
from instnorm_core.features.photos.figures import channel_histograms
from instnorm_core.wording import number
from instnorm_ui import sidebar
from instnorm_ui.chart import charts
from instnorm_ui.controls import photos
from instnorm_ui.link import bound
from instnorm_ui.text import note, say, table, title

eps = sidebar.eps()

title("What does instance norm remove from a photo?")
answer = st.container()
lighting = photos.lighting(Lighting(brightness=0.2, contrast=0.5, tint=0.3))
rows = st.container(gap="xsmall", key="stages")
with st.expander("Choose other photos, or upload your own"):
    case = photos.chosen_batch(eps)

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
            photos.strip(stage.pictures, [f"{stage.name} of {photo}" for photo in moves])
        with chart:
            figure = channel_histograms("Photo 1: now (lines), before (shaded)", stage.histograms)
            charts(stage.name, [figure], revision=lighting)
    note(
        "The sliders edit photo 1. A move is the root mean square change. Each edit scales "
        "and shifts whole channels, which instance norm undoes until their variance nears ε = "
        f"{number(case.eps)}. Batch norm runs in train mode.",
        relit.clipping,
        f"Computed on the CPU, on {case.layout}.",
    )

title("Colour transfer")
words, control = st.columns([4.8, 2.3], vertical_alignment="center")
with words:
    say(
        "Normalize the unedited photo 1, then **scale and shift it by photo 2's statistics**. That "
        "is AdaIN on pixels; style transfer does it to a network's features."
    )
limits = {"min_value": 0.0, "max_value": 1.0, "step": 0.05}
result = transfer(case, bound(control.slider, "Strength", "strength", value=1.0, **limits))
photos.strip(result.pictures, ["Photo 1", "Photo 2", "The result"], captioned=True)
words, chart = st.columns([3, 4.1], vertical_alignment="center")
with words:
    table(result.table())
with chart:
    charts("transfer", [channel_histograms("Result (lines), photo 2 (shaded)", result.histograms)])
note(result.sentence)
note(CREDIT_LINE)

"""What does instance norm do in a trained style-transfer network?"""

import streamlit as st

from instnorm_core.features.photos.edits import Lighting
from instnorm_core.features.style import figures
from instnorm_core.features.style.experiments import LEVELS, REACH, paint_in_tiles, relight
from instnorm_core.features.style.figures import picture
from instnorm_core.features.style.parameters import parameters
from instnorm_core.models.builtin import PHOTO
from instnorm_core.plotting.document import Picture
from instnorm_ui import link, style_choice
from instnorm_ui.chart import charts
from instnorm_ui.controls import photos, style
from instnorm_ui.text import note, pictures, say, title

QUESTIONS = {
    "mix": "What makes a style?",
    "relight": "Does the light matter?",
    "tiles": "Why do tiles leave seams?",
    "network": "What does each norm see?",
}

for stylesheet in style.STYLESHEETS:
    st.html(stylesheet)
with st.sidebar:
    photos.chooser("Photo", style_choice.KEY, PHOTO)
    photos.describe("The photo", photo := style_choice.photo())

with st.container(key="style", gap="xsmall"):
    with st.container(horizontal=True, vertical_alignment="center"):
        heading = st.container()
        part = link.choice(
            "Part", "part", list(QUESTIONS), format_func=str.title, label_visibility="collapsed"
        )
    with heading:
        title(QUESTIONS[part])
    whole, answer = style.painting(photo), st.container()

    if part == "mix":
        style.mix_sliders()
        mixed = parameters(whole.mix)
        sentence = mixed.sentence
        small, large = st.container(key="painting").columns([1, 2.3])
        with small.container(gap="xxsmall", key="ingredients"):
            pictures([Picture(picture(whole.photo), "The photo")])
            charts("parameters", [figures.parameter_map(mixed)])
        with large:
            pictures([Picture(picture(whole.pixels), "The painting")])
        note(
            "The sliders take a weighted mean of the styles' γ and β. Every convolution is the "
            "same for all styles. Click a painting to use its style alone."
        )

    elif part == "relight":
        relit = relight(whole, photos.lighting(Lighting(brightness=-0.2, contrast=0.5)))
        sentence, before = relit.sentence, picture(whole.pixels)
        after = relit.photo, relit.painting, relit.frozen
        with st.container(key="relit", gap="xxsmall"):
            for files, names in (
                ([picture(whole.photo), before, before], ["Photo", "Painting", "Painting"]),
                (
                    [picture(change.pixels) for change in after],
                    ["Relit photo", "With instance norm", "With frozen statistics"],
                ),
            ):
                pictures(list(map(Picture, files, names)), captioned=True)
        note(
            "Brightness shifts each channel of the first convolution's output, and contrast scales "
            "it. The first norm undoes both, until a channel's variance nears ε.",
            relit.remainder,
            "Frozen statistics are those from before the edit, as fixed as batch norm's are in "
            "eval mode. A pixel's change is that of the colour that changes most.",
        )

    elif part == "tiles":
        seams = paint_in_tiles(whole, style.tiling())
        sentence = seams.sentence
        key = f"Difference from the whole, white from {figures.BRIGHTEST_CHANGE} of {LEVELS}"
        tiled = Picture(picture(seams.change.pixels), "Painted one tile at a time")
        pictures([tiled, Picture(figures.change_picture(seams.change), key)], captioned=True)
        note(
            "Large images and volumes are often run in tiles. Overlap alone can't remove the "
            "seams, because a norm's mean and variance depend on the whole tile. They go when "
            "every tile gets the statistics of the whole photo, and an overlap as wide as the "
            f"convolutions reach, which is {REACH} pixels here."
        )

    else:
        style.diagram(whole)
        sentence = (
            f"Each card is the input of one of the **{len(whole.statistics)} instance norms**. "
            "**Click one** to open its real activations on every page."
        )
        note(
            "A card shows the channel with the largest σ, and gives the shape as C × H × W. A "
            "convolution comes before each norm. A residual block adds its result to its input."
        )

    with answer:
        say(sentence)
    note(figures.credit(photo, whole.mix))

"""The Style page's sliders for the mix, and its diagram of the network."""

import base64
from itertools import groupby
from pathlib import Path
from typing import Any

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import photo_batch
from instnorm_core.features.style import figures
from instnorm_core.features.style.experiments import OVERLAPS, Tiling
from instnorm_core.features.style.painter import Painting, painter
from instnorm_core.models.style_network import STYLES
from instnorm_core.plotting.document import Picture
from instnorm_ui import captures, link, style_choice
from instnorm_ui.state import tab
from instnorm_ui.style_choice import FULL, USUAL_MIX

STYLESHEETS = [Path(__file__).with_name(f"{name}.css") for name in ("photos", "style")]
_STATISTICS = {"own": "each tile's own", "whole": "the whole photo's"}


def painting(photo: str | Loaded) -> Painting:
    """`photo` in the link's mix. It is kept until either changes."""
    mix = style_choice.mix()
    return tab().keep("painting", (photo, mix), lambda: painter(mix)(photo_batch([photo])[0]))


def mix_sliders() -> None:
    """A slider for each style, beside its painting. A click on that picks the style alone."""
    row = st.container(horizontal=True, key="mix")
    for style, credit in STYLES.items():
        with row.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False):
            alone = {key: FULL * (key == style) for key in STYLES}
            st.button(
                _image(figures.swatch(style), f"Only {credit}"),
                key=f"only_{style}",
                help=credit,
                on_click=link.put,
                args=[{key: None if n == USUAL_MIX[key] else n for key, n in alone.items()}],
            )
            limits = {"min_value": 0, "max_value": FULL, "step": 5}
            link.bound(st.slider, figures.artist(style), style, value=USUAL_MIX[style], **limits)


def tiling() -> Tiling:
    with st.container(horizontal=True):
        per_axis = link.choice("Tiles along each axis", "tiles", ["2", "3", "4"], "3")
        statistics = link.choice(
            "Statistics", "statistics", list(_STATISTICS), format_func=_STATISTICS.get
        )
        label = "Overlap on each side, in pixels"
        overlap: Any = link.bound(st.select_slider, label, "overlap", options=OVERLAPS)
    return Tiling(int(per_axis), overlap, statistics == "whole")


def diagram(painted: Painting) -> None:
    """The network from the photo to the painting. Each norm layer is a link to Groups."""
    calls = captures.built_in().capture.calls
    cards = {
        call.name: Picture(figures.activation_picture(call.input), call.name) for call in calls
    }
    tab().run.shown.append(list(cards.values()))
    with st.container(horizontal=True, key="diagram"):
        _end("Photo", figures.picture(painted.photo))
        for block, members in groupby(calls, lambda call: figures.block_of(call.name)):
            with st.container(width="content", gap="xxsmall"):
                st.caption(block)
                row = st.container(horizontal=True, width="content", gap="xxsmall", wrap=False)
            for call in members:
                shape = " × ".join(map(str, call.input.shape[1:]))
                label = f"{_image(cards[call.name].jpeg, '')} **{call.name}** {shape}"
                with row:
                    link.page_link(label, "", link.values() | captures.built_in_layer(call.name))
        _end("Painting", figures.picture(painted.pixels))


def _end(name: str, jpeg: bytes) -> None:
    with st.container(width="content", gap="xxsmall"):
        st.caption(name)
        st.image(jpeg, alt=name)


def _image(jpeg: bytes, alt: str) -> str:
    """Markdown for a picture inside a button or a link."""
    return f"![{alt}](data:image/jpeg;base64,{base64.b64encode(jpeg).decode()})"

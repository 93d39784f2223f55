"""Photos as compressed pictures, and their channel histograms."""

import io

import numpy as np
from PIL import Image

from instnorm_core.features.photos.edits import COLOURS, Histograms
from instnorm_core.kernels.formats import Array
from instnorm_core.plotting.style import PALETTE, Figure, axis, figure, line

_INKS = PALETTE[5], PALETTE[2], PALETTE[0]  # The palette's nearest to red, green and blue.


def jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def from_planes(picture: Array) -> Image.Image:
    """A (3, H, W) array of bytes as an image."""
    return Image.merge("RGB", [Image.fromarray(plane) for plane in picture])


def channel_histograms(title: str, histograms: Histograms) -> Figure:
    """Lines for the photo as it is now, over shaded areas for the reference.

    Each of the two is scaled to its own peak, or a flat photo's spike would hide the other.
    """
    centres = (histograms.edges[:-1] / 2 + histograms.edges[1:] / 2).astype(np.float32)
    reference, now = (
        (counts / counts.max()).astype(np.float32)
        for counts in (histograms.reference, histograms.now)
    )
    areas = [
        line(centres, heights, ink, 0, fill="tozeroy", fillcolor=f"{ink}38")
        for heights, ink in zip(reference, _INKS, strict=True)
    ]
    lines = [
        line(centres, heights, ink, 1.8, name=name, hoverinfo="x+name")
        for heights, ink, name in zip(now, _INKS, COLOURS, strict=True)
    ]
    return figure(
        title,
        [*areas, *lines],
        height=144,
        margin={"l": 8, "r": 8, "t": 26, "b": 20},
        xaxis=axis(nticks=7),
        yaxis=axis(visible=False, range=[0, 1.04], fixedrange=True),
    )

"""What the sheet and the picked group have in common: their size, scales and frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.measure.planes import Plane
from instnorm_core.measure.thumbnails import Thumbnails
from instnorm_core.plotting.pictures import ColourScale
from instnorm_core.plotting.style import NOT_FINITE, Figure, Part, figure, line
from instnorm_core.wording import number

PICTURE_SIDE = 400  # Pixels: two pictures fit beside the sidebar of a laptop, above the fold.
_LINE = 17  # Pixels for a line of small text.
_THINNEST = 12  # A picture that is longer than this many times its width is drawn wider.


def drawn_aspect(plane: Plane) -> float:
    """The height over the width with which `plane` is drawn."""
    return min(max(plane.aspect, 1 / _THINNEST), _THINNEST)


def colour_scales(shown: Sequence[Thumbnails], shared: bool) -> list[ColourScale]:
    """The scales of `shown` before and after, which are one if `shared`. Scans are grey."""
    sides = [each.before for each in shown], [each.after for each in shown]
    grey = bool(shown[0].plane.down.ends)
    if shared:
        return [ColourScale.of(*sides, grey=grey)] * 2
    return [ColourScale.of(side, grey=grey) for side in sides]


def scale_remarks(scale: ColourScale, shown: Sequence[Thumbnails]) -> str:
    """What is unusual in how `shown` is drawn on `scale`."""
    said = []
    if scale.knee:
        knee = number(scale.knee, 2)
        said.append(f"The scale is stretched between −{knee} and {knee}, so that both sides show.")
    if any(drawn_aspect(each.plane) != each.plane.aspect for each in shown):
        said.append("A picture this thin is drawn wider than it is.")
    return " ".join(said)


def not_finite_marks(x: Array, y: Array) -> list[Part]:
    """Crosses at (x, y), where a curve has a NaN or an infinity and so a gap."""
    marker = {"symbol": "x", "size": 8, "color": NOT_FINITE}
    return [line(x, y, NOT_FINITE, mode="markers", marker=marker, cliponaxis=False)] * (len(x) > 0)


def picture_figure(
    title: str,
    traces: list[Part],
    xaxis: Part,
    yaxis: Part,
    *,
    key: str,
    stretch: float = 1.0,
    left: int = 4,
    tallest: int = PICTURE_SIDE,
    **layout: Any,
) -> Figure:
    """A figure that keeps its proportions at any width.

    Args:
        title: The figure's title.
        traces: What it draws.
        xaxis: The x axis, with a `range`.
        yaxis: The y axis, with a `range`.
        key: A line under the picture, which says what its colours or heights mean.
        stretch: The length of a unit of y over that of a unit of x.
        left: The left margin, in pixels.
        tallest: The picture's greatest height on a laptop, in pixels.
        layout: The rest of the layout, which must include `meta`.
    """
    aspect = stretch * np.ptp(yaxis["range"]) / np.ptp(xaxis["range"])
    ticks = _LINE if xaxis.get("ticktext") else 0
    margin = {"l": left, "r": 4, "t": 28, "b": ticks + _LINE + 4}
    # It hangs from the picture, whose lower edge need not be the plotting area's.
    place = {
        "x": 0,
        "xref": "paper",
        "xanchor": "left",
        "y": 0,
        "yref": "y domain",
        "yanchor": "top",
    }
    below = {"text": key, "font": {"size": 11}, "showarrow": False, "yshift": -ticks - 2, **place}
    layout["annotations"] = [*layout.get("annotations", []), below]
    layout["meta"] |= {"aspect": float(aspect), "tallest": tallest}
    height = min(tallest, PICTURE_SIDE * aspect)
    proportions = {"scaleanchor": "x", "scaleratio": stretch, "constraintoward": "top"}
    return figure(
        title,
        traces,
        height=round(height) + margin["t"] + margin["b"],
        margin=margin,
        xaxis=xaxis | {"constrain": "domain", "constraintoward": "left"},
        yaxis=yaxis | {"constrain": "domain"} | proportions,
        **layout,
    )

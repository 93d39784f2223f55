"""Where another implementation's output is off, and what is left once the cause is allowed for."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from instnorm_core.plotting.maps import group_map
from instnorm_core.plotting.style import (
    GRID,
    OURS,
    WARNING,
    Figure,
    Part,
    axis,
    colourbar_margin,
    colours,
    compact,
    figure,
    finite_range,
    line,
    measured_from,
    origin,
)

if TYPE_CHECKING:
    from instnorm_core.features.diagnose.diagnosis import Diagnosis

_HEIGHT = 230
_two_digits = np.vectorize(lambda value: float(f"{value:.2g}"))  # Short enough to read in a cell.


def worst_group(result: "Diagnosis") -> Figure:
    """A wrong formula tilts or shifts the line, and a wrong order of values breaks it up."""
    points = result.scatter
    start = origin(*finite_range(points.x))
    x, order = compact(points.x - start), np.argsort(points.x)
    dots: Part = {"mode": "markers", "marker": {"color": WARNING, "size": 5, "opacity": 0.8}}
    return figure(
        f"y against x in {result.where.group}",
        [
            line(x[order], compact(points.intended[order]), OURS, name="intended"),
            line(x, compact(points.y), WARNING, name="got", hoverinfo="x+y", **dots),
        ],
        height=_HEIGHT,
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": 1},
        xaxis=axis(measured_from("x", start)),
        yaxis=axis("y"),
    )


def error_maps(result: "Diagnosis") -> list[Figure]:
    """Before and, where accounting for the cause changes anything, after, on one colour scale."""
    stages = {"Largest error in each group": result.before}
    if result.after and result.improves:
        stages["After accounting for the cause"] = result.after
    rounded = {t: replace(e.groups, cells=_two_digits(e.groups.cells)) for t, e in stages.items()}
    maps = [group_map(*stage, from_zero=True, height=_HEIGHT) for stage in rounded.items()]
    if math.isfinite(result.before.largest):
        maps[-1]["data"][0]["zmax"] = maps[0]["data"][0]["zmax"]
    return maps


def position_map(result: "Diagnosis") -> Figure:
    """Where within a group y is wrong, on the colour scale of the error maps."""
    where, letters = result.where, result.layout.axes[-result.where.by_position.ndim :]
    high = finite_range(_two_digits(result.before.groups.cells))[1] or 1.0
    cells = np.atleast_2d(where.by_position)
    edges = [
        np.arange(n + 1) * step - 0.5
        for n, step in zip(cells.shape, (1, *where.block)[-2:], strict=True)
    ]
    place = f"{letters[0]}=%{{y:.0f}}, " * (len(letters) > 1) + f"{letters[-1]}=%{{x:.0f}}"
    trace = {
        "type": "heatmap",
        "z": compact(np.where(cells > 0, cells.clip(max=high), np.nan)),  # Right values are blank.
        "x": edges[1],
        "y": edges[0],
        "hovertemplate": place + ": %{z:.2~g}<extra></extra>",
        "hoverongaps": False,
        "reversescale": True,
    }
    sizes = (1, *where.layout.spatial)[-2:]
    return figure(
        "Wrong values by position" + ", over all of D" * (where.layout.dims == 3),
        [trace | colours(0, high)],
        height=_HEIGHT,
        margin=colourbar_margin(0, high),
        xaxis=_position_axis(letters[-1], sizes[1], 1),
        yaxis=_position_axis(letters[0], sizes[0], -1) | {"visible": len(letters) > 1},
    )


def _position_axis(letter: str, size: int, direction: int) -> Part:
    """With a frame, since the map is blank where y is right."""
    frame = {"showline": True, "mirror": True, "linecolor": GRID, "dtick": 1 if size <= 8 else None}
    return (
        axis(letter, range=(-0.5, size - 0.5)[::direction], showgrid=False, zeroline=False) | frame
    )

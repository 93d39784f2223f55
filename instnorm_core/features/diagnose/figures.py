"""Where another implementation's output is off, and what is left once the cause is allowed for."""

import math

import numpy as np

from instnorm_core.features.diagnose.diagnosis import Diagnosis
from instnorm_core.plotting.maps import group_map
from instnorm_core.plotting.style import (
    OURS,
    WARNING,
    Figure,
    Part,
    axis,
    compact,
    figure,
    finite_range,
    line,
    measured_from,
    origin,
)

_HEIGHT = 240


def worst_group(result: Diagnosis) -> Figure:
    """A wrong formula tilts or shifts the line, and a wrong order of values breaks it up."""
    points = result.scatter
    start = origin(*finite_range(points.x))
    x, order = compact(points.x - start), np.argsort(points.x)
    dots: Part = {"mode": "markers", "marker": {"color": WARNING, "size": 5, "opacity": 0.8}}
    return figure(
        f"y against x in {result.before.worst_group}",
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


def error_maps(result: Diagnosis) -> list[Figure]:
    """Before and, where accounting for the cause changes anything, after, on one colour scale."""
    stages = {"Largest error in each group": result.before}
    if result.after and result.improves:
        stages["After accounting for the cause"] = result.after
    maps = [
        group_map(title, errors.groups, from_zero=True, height=_HEIGHT)
        for title, errors in stages.items()
    ]
    if math.isfinite(result.before.largest):
        maps[-1]["data"][0]["zmax"] = maps[0]["data"][0]["zmax"]
    return maps

"""The palette, the frame that every figure shares, and the way figures travel to a browser."""

import base64
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.measure.planes import Plane
from instnorm_core.wording import number

Figure = dict[str, Any]
Part = dict[str, Any]  # A trace, an axis or a shape.

# Okabe and Ito's colours for colour-blind readers, with a violet for the yellow that white hides.
PALETTE = ("#3B82C4", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#9C8ADE")
OURS, TORCH, NEUTRAL, WARNING = PALETTE[0], PALETTE[1], "#8A94A3", PALETTE[5]
GRID = "rgba(138,148,163,0.22)"
NOT_FINITE = "#D13BE8"  # Magenta is in neither colour scale.
DIVERGING = ("#123B6D", "#2A6FB0", "#77B3DA", "#F4F2EE", "#F2A06F", "#C64A33", "#5E1014")
SEQUENTIAL = ("#27305F", "#2E6CA4", "#6FC0CB", "#B9E3CB", "#F6F7E4")
MARGIN = {"l": 52, "r": 12, "t": 32, "b": 42}
_EXPONENTS = {"exponentformat": "e", "minexponent": 4}
_TINY_RANGE = 1e-3  # Below this share of the values' size, a range needs more than float32.


def group_colour(group: int) -> str:
    """The colour that a group has in every chart."""
    return PALETTE[group % len(PALETTE)]


def figure(title: str, traces: list[Part], *, height: int = 280, **layout: Any) -> Figure:
    """A figure of `traces`, `height` pixels tall. `layout` overrides the shared defaults.

    Margins are fixed, because plotly draws a figure twice to fit them.
    """
    place = {"x": 0, "y": 1, "pad": {"t": 6, "l": 2}, "yanchor": "top"}
    frame = {
        "title": {"text": title, "font": {"size": 14, "weight": 600}, **place},
        "height": height,
        "margin": MARGIN,
        "showlegend": False,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "top"},
        "hovermode": "closest",
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
    }
    return {"data": traces, "layout": frame | layout}


def axis(title: str = "", **options: Any) -> Part:
    """An axis in the shared style, with any of plotly's `options`."""
    look = {"gridcolor": GRID, "zerolinecolor": GRID, "zerolinewidth": 2, **_EXPONENTS}
    return look | ({"title": {"text": title, "font": {"size": 12}}} if title else {}) | options


def labelled_axis(
    places: Sequence[float] | Array, labels: Sequence[str], title: str = "", **options: Any
) -> Part:
    """An axis with `labels` at `places`, and no grid."""
    ticks = {"tickvals": list(places), "ticktext": list(labels)}
    return axis(title, **ticks | {"showgrid": False, "zeroline": False, "ticks": ""} | options)


def spanning(low: float, high: float) -> Part:
    """Axis limits that follow the data. A `range` that changed would undo the user's zoom."""
    return {"autorangeoptions": {"minallowed": low, "maxallowed": high}}


def line(x: Any, y: Any, colour: str, width: float = 2, **options: Any) -> Part:
    """A line through (x, y), which has no tooltip unless `options` give it one."""
    look = {"type": "scatter", "mode": "lines", "line": {"color": colour, "width": width}}
    return look | {"x": x, "y": y, "hoverinfo": "skip"} | options


def finite_range(values: Array) -> tuple[float, float]:
    """The smallest and the largest finite value, or zeros if there is none."""
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def colours(low: float, high: float, centre: float = 0.0) -> Part:
    """A colour scale from `low` to `high`: two hues if they are on both sides of `centre`."""
    scale: Sequence[str] = SEQUENTIAL
    if low < centre < high:
        reach = max(centre - low, high - centre)
        scale, low, high = DIVERGING, centre - reach, centre + reach
    elif low == high:
        high = low + max(1, abs(low))
    bar = {"thickness": 8, "outlinewidth": 0, "xpad": 4, "ypad": 0, "nticks": 6}
    return {
        "colorscale": [[i / (len(scale) - 1), colour] for i, colour in enumerate(scale)],
        "zmin": low,
        "zmax": high,
        "colorbar": {**bar, **_EXPONENTS, "tickfont": {"size": 11}},
    }


def colourbar_margin(low: float, high: float) -> Part:
    """Room for a colour bar whose labels tell `low` from `high`."""
    return MARGIN | {"r": 92 if origin(low, high) else 60}


def origin(low: float, high: float) -> float:
    """A round number to measure from if `high - low` is tiny beside the values, or else 0."""
    size = max(abs(low), abs(high))
    width = max(high - low, size * 1e-14)  # float64 resolves little more than this.
    if not 0 < width < size * _TINY_RANGE:
        return 0.0
    return round(low / 2 + high / 2, -math.floor(math.log10(width)) - 1)


def measured_from(name: str, start: float) -> str:
    """The title of an axis that shows `name` less `start`, such as "x − 10000"."""
    return f"{name} {'−' if start > 0 else '+'} {number(abs(start), 15)}" if start else name


def compact(values: Array) -> Array:
    """As float32, which halves what is sent, unless that would hide the differences."""
    low, high = finite_range(values)
    fits = 1e-30 < max(-low, high) < 1e38 and not origin(low, high)
    return values.astype(np.float32) if fits else values


def region(
    x: tuple[float, float] | None,
    y: tuple[float, float],
    samples: range,
    channels: range,
    block: tuple[int, int] = (1, 1),
    **more: Any,
) -> Part:
    """Tell the chart component which groups an area shows: channels along x, samples along y.

    Figures list these in `layout.meta.regions`. Hovering a group lights its `block` of
    (samples, channels) in every region that holds it. An `x` of None is the full width.

    `more` may hold `groups`, the (sample, channel) of each cell row by row, where `samples` and
    `channels` only count rows and columns. With `values`, from `cell_values`, a click also picks a
    value. A trace takes part through `picking`.
    """
    spans = {"samples": [samples.start, samples.stop], "channels": [channels.start, channels.stop]}
    return {"x": x, "y": y, "block": block, **spans, **more}


def cell_values(plane: Plane, gutter: float = 0.0) -> Part:
    """Which value is where in a region's cells, which show `plane` inside a `gutter`."""
    sides = {"down": plane.down[:2], "across": plane.across[:2]}
    return {"first": plane.first, "gutter": gutter, **sides}


def picking(*indices: Array | int) -> Part:
    """Make a click pick the point under the tooltip, given its sample, channel and maybe value."""
    picks = np.stack(np.broadcast_arrays(*indices), axis=-1)
    return {"meta": "picks", "customdata": picks.astype(np.min_scalar_type(picks.max()))}


def not_finite_cells(heatmap: Part, values: Array) -> list[Part]:
    """A trace that colours those cells of `heatmap` whose `values` are NaN or infinite."""
    if np.isfinite(values).all():
        return []
    grid = {key: heatmap[key] for key in ("type", "x", "y", "xgap", "ygap") if key in heatmap}
    look = {"colorscale": [[0, NOT_FINITE], [1, NOT_FINITE]], "showscale": False}
    z = np.where(np.isfinite(values), np.nan, 1).astype(np.float32)
    return [grid | look | {"z": z, "hoverinfo": "skip"}]


def cell_labels(columns: int, rows: int, texts: Iterable[str]) -> Part:
    """What the chart component needs to fit `texts` into a grid of cells: `meta.labels`."""
    return {"columns": columns, "rows": rows, "characters": max(map(len, texts))}


def glide_frame(spec: Figure) -> Part:
    """What the chart component takes from `spec` when it plays through a figure's `meta.frames`.

    All frames must have the same traces. Their x values glide, and the rest changes at once.
    """
    x = [trace["x"] for trace in spec["data"]]
    changing = ("text", "textposition", "marker")
    rest = [{key: trace[key] for key in changing if key in trace} for trace in spec["data"]]
    layout = {key: spec["layout"][key] for key in ("title", "xaxis", "annotations")}
    return {"x": x, "data": rest, "layout": layout}


def to_json(spec: Figure) -> str:
    """Arrays go as plotly.js's typed arrays, which are smaller and quicker to read than text."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = np.ascontiguousarray(value, np.float64 if value.dtype == np.int64 else None)
        typed = {"dtype": array.dtype.str[1:], "bdata": base64.b64encode(array.data).decode()}
        return typed | {"shape": ",".join(map(str, array.shape))}

    return json.dumps(spec, default=encode, separators=(",", ":"), ensure_ascii=False)

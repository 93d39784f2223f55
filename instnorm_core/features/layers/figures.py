"""A model's layers side by side, in the order in which they ran."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from instnorm_core.features.layers.rows import TORCH_IS_OFF, LayerRow
from instnorm_core.kernels.formats import Array
from instnorm_core.plotting.style import (
    MARGIN,
    NEUTRAL,
    OURS,
    WARNING,
    Figure,
    Part,
    axis,
    figure,
    line,
    region,
)
from instnorm_core.wording import number, span

_MOST_NAMED = 400  # Beyond this, hovering gives a layer's number alone, to keep the figure small.
_DRAWN_RANGE = (1e-40, 1e40)  # Values beyond this would squash the others on a log axis.


def spread_chart(rows: Sequence[LayerRow]) -> Figure:
    """Each layer's smallest and largest σ, and its √ε."""
    ranges = np.array([row.std_range for row in rows])
    floors = np.sqrt([row.eps for row in rows])
    limits = _limits(np.append(ranges, floors))
    steps = line(
        np.repeat(np.arange(len(rows)), 2) + np.tile([-0.5, 0.5], len(rows)),
        np.repeat(np.where(floors > 0, floors.clip(*limits), np.nan), 2),
        NEUTRAL,
        line={"color": NEUTRAL, "width": 1.5, "dash": "dot"},
    )
    marked = [bool({*row.marks} - {TORCH_IS_OFF}) for row in rows]
    facts = [f"σ from {span(*row.std_range)}" for row in rows]
    traces = [steps, *_markers(rows, ranges.clip(*limits), marked, facts)]
    title = "Range of σ in each layer, beside √ε (dotted)"
    return _along_layers(title, traces, len(rows), "σ", limits)


def error_chart(rows: Sequence[LayerRow]) -> Figure:
    """torch's largest error in each layer."""
    errors = np.array([[row.torch_error] for row in rows])
    limits = _limits(errors)
    marked = [TORCH_IS_OFF in row.marks for row in rows]
    facts = [number(row.torch_error, 2) for row in rows]
    traces = _markers(rows, errors.clip(*limits), marked, facts)
    title = "torch's largest error against float64"
    return _along_layers(title, traces, len(rows), "error", limits)


def _markers(
    rows: Sequence[LayerRow], values: Array, marked: list[bool], facts: list[str]
) -> list[Part]:
    """A joined marker for each of a layer's values. Marked layers differ in shape and colour."""
    size = 9 if len(rows) <= 40 else 6 if len(rows) <= 120 else 3
    values = np.column_stack([values, np.full(len(rows), np.nan)])  # A NaN ends the line.
    texts = [
        f"layer {i}" if len(rows) > _MOST_NAMED else f"{escape(row.short_name, False)}<br>{fact}"
        for i, (row, fact) in enumerate(zip(rows, facts, strict=True))
    ]
    traces = []
    for loud, colour, symbol in (False, OURS, "circle"), (True, WARNING, "diamond"):
        chosen = np.flatnonzero(np.equal(marked, loud)).astype(np.int32)
        places = np.repeat(chosen, values.shape[1])
        marker = {"color": colour, "size": size + 2 * loud, "symbol": symbol}
        hover = {"hoverinfo": "text", "hovertext": [texts[i] for i in places]}
        look = {"mode": "lines+markers", "marker": marker, **hover}
        traces.append(line(places, values[chosen].ravel(), colour, size / 2 + loud, **look))
    return traces


def _limits(values: Array) -> tuple[float, float]:
    """A log axis has no 0 and no ∞, so those are drawn a step beyond every other value."""
    drawable = values[(values > 0) & (values < math.inf)].clip(*_DRAWN_RANGE)
    low, high = (drawable.min(), drawable.max()) if drawable.size else (1.0, 1.0)
    return low / (10 if (values == 0).any() else 1), high * (10 if np.isinf(values).any() else 1)


def _along_layers(
    title: str, traces: list[Part], layers: int, quantity: str, limits: tuple[float, float]
) -> Figure:
    """The chart component hovers and picks channels, so each layer is declared as one."""
    low, high = map(math.log10, limits)
    room = max(0.5, (high - low) / 8)
    x, y = (-0.5, layers - 0.5), (low - room, high + room)
    ticks = {"dtick": 1} if layers <= 16 else {}
    return figure(
        title,
        traces,
        height=220,
        margin=MARGIN | {"l": 64},
        xaxis=axis("layer, in the order of the calls", range=x, showgrid=False, zeroline=False)
        | ticks,
        yaxis=axis(quantity, type="log", range=y, dtick=1 + int((high - low) / 5)),
        meta={"regions": [region(x, y, range(1), range(layers))]},
    )

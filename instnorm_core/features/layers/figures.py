"""A model's layers side by side, in the order in which they ran."""

import html
import math
from collections.abc import Sequence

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
_REACH = (1e-40, 1e40)


def spread_chart(rows: Sequence[LayerRow]) -> Figure:
    ranges = np.array([row.std_range for row in rows])
    floors = np.sqrt([row.eps for row in rows])
    limits = _limits(np.append(ranges, floors))
    ranges = ranges.clip(*limits)
    places = np.arange(len(rows))
    sticks = np.column_stack([ranges, np.full(len(rows), np.nan)])
    marked = np.array([bool({*row.marks} - {TORCH_IS_OFF}) for row in rows])
    traces = [
        line(
            np.repeat(places, 2) + np.tile([-0.5, 0.5], len(rows)),
            np.repeat(np.where(floors > 0, floors.clip(*limits), np.nan), 2),
            NEUTRAL,
            line={"color": NEUTRAL, "width": 1.5, "dash": "dot"},
        )
    ]
    for chosen, look in _looks(marked, len(rows)):
        texts = _hover(rows, chosen, [f"σ from {span(*row.std_range)}" for row in rows])
        traces.append(
            line(
                np.repeat(places[chosen], 3).astype(np.int32),
                sticks[chosen].ravel(),
                look["marker"]["color"],
                look["marker"]["size"] / 2,
                mode="lines+markers",
                hoverinfo="text",
                hovertext=[part for text in texts for part in (text, text, "")],
                **look,
            )
        )
    return _along_layers(
        "Range of σ in each layer, beside √ε (dotted)", traces, len(rows), "σ", limits
    )


def error_chart(rows: Sequence[LayerRow]) -> Figure:
    errors = np.array([row.torch_error for row in rows])
    limits = _limits(errors)
    marked = np.array([TORCH_IS_OFF in row.marks for row in rows])
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "x": np.flatnonzero(chosen).astype(np.int32),
            "y": errors[chosen].clip(*limits),
            "hoverinfo": "text",
            "hovertext": _hover(rows, chosen, [number(error, 2) for error in errors]),
            **look,
        }
        for chosen, look in _looks(marked, len(rows))
    ]
    return _along_layers(
        "torch's largest error against float64", traces, len(rows), "error", limits
    )


def _looks(marked: Array, layers: int) -> list[tuple[Array, Part]]:
    """Marked layers differ in shape as well as in colour."""
    size = 9 if layers <= 40 else 6 if layers <= 120 else 3
    plain = {"marker": {"color": OURS, "size": size}}
    loud = {"marker": {"color": WARNING, "size": size + 2, "symbol": "diamond"}}
    return [(~marked, plain), (marked, loud)]


def _hover(rows: Sequence[LayerRow], chosen: Array, facts: list[str]) -> list[str]:
    if len(rows) > _MOST_NAMED:
        return [f"layer {i}" for i in np.flatnonzero(chosen)]
    return [
        f"{html.escape(rows[i].short_name, quote=False)}<br>{facts[i]}"
        for i in np.flatnonzero(chosen).tolist()
    ]


def _limits(values: Array) -> tuple[float, float]:
    """A log axis has no 0 and no ∞, so those are drawn a step beyond every other value."""
    drawable = values[(values > 0) & (values < math.inf)].clip(*_REACH)
    low, high = (drawable.min(), drawable.max()) if drawable.size else (1.0, 1.0)
    return low / (10 if (values == 0).any() else 1), high * (10 if np.isinf(values).any() else 1)


def _along_layers(
    title: str, traces: list[Part], layers: int, quantity: str, limits: tuple[float, float]
) -> Figure:
    """Layers stand in for channels, so that the chart component hovers and picks them."""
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

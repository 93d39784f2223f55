"""Charts with a model's layers along the x axis, in the order in which they ran."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from instnorm_core.plotting.style import MARGIN, Figure, Part, axis, figure, line, region
from instnorm_core.wording import number, shortened

_MOST_LABELLED = 16  # Up to this many layers, the axis has room for their names.
_LABEL_CHARACTERS = 14
_MOST_HOVERED = 400  # Beyond this, hovering gives no names, to keep the figure small.
_MOST_TICKS = 6
_DRAWN_RANGE = (1e-40, 1e40)  # Values beyond this would squash the others on a log axis.


class DepthChart:
    """A chart with a log y axis that covers `values`, with ticks at powers of `base`.

    Add its series, then take its figure. A log axis has no 0 and no ∞, so those are drawn on
    labelled rows beyond every other value.
    """

    def __init__(self, names: Sequence[str], values: ArrayLike, base: float = 10) -> None:
        self.names, self.traces = names, list[Part]()
        values = np.asarray(values)
        drawable = values[(values > 0) & (values < math.inf)].clip(*_DRAWN_RANGE)
        powers = np.log(drawable if drawable.size else [1]) / math.log(base)
        step = 1 + int(np.ptp(powers) / _MOST_TICKS)
        first, last = math.floor(powers.min() / step), math.ceil(powers.max() / step)
        ticks = [float(base) ** (step * power) for power in range(first - 1, last + 2)]
        self._ticks = {tick: number(tick) for tick in ticks[1:-1]}
        if (values == 0).any():
            self._ticks[ticks[0]] = "0"
        if np.isinf(values).any():
            self._ticks[ticks[-1]] = "∞"

    def add(
        self,
        name: str,
        values: ArrayLike,
        facts: Sequence[str],
        colour: str,
        symbol: str = "circle",
        *,
        joined: bool = True,
    ) -> None:
        """Draw a series. A NaN is left out.

        Args:
            name: Its entry in the legend, or "" for none.
            values: A value for each layer, or a row of values that are joined to each other.
            facts: What hovering says about each layer.
            colour: The colour of its markers and lines.
            symbol: plotly's name for the shape of its markers.
            joined: Whether a line runs from each layer's value to the next layer's.
        """
        layers = len(self.names)
        rows = self._drawn(values).reshape(layers, -1)
        if rows.shape[1] > 1:
            rows = np.column_stack([rows, np.full(layers, np.nan)])  # A NaN ends the line.
        places = np.repeat(np.arange(layers, dtype=np.int32), rows.shape[1])
        size = 8 if layers <= 40 else 5 if layers <= 120 else 3
        look: dict[str, Any] = {
            "mode": "lines+markers" if joined else "markers",
            "marker": {"color": colour, "size": size, "symbol": symbol},
            "name": name,
            "showlegend": bool(name),
        }
        if layers <= _MOST_HOVERED:
            texts = [
                f"{escape(shortened(self.names[i]), False)}<br>{facts[i]}" for i in places.tolist()
            ]
            look |= {"hoverinfo": "text", "hovertext": texts}
        self.traces.append(
            line(places, rows.ravel(), colour, 2 if rows.shape[1] > 1 else 1.5, **look)
        )

    def add_level(self, name: str, values: ArrayLike, colour: str) -> None:
        """Draw a dotted line to read the series against, at one value or at one for each layer."""
        layers = len(self.names)
        edges = (np.arange(layers)[:, None] + [-0.5, 0.5]).ravel().astype(np.float32)
        heights = np.repeat(np.broadcast_to(self._drawn(values), layers), 2)
        dotted = {"color": colour, "width": 1.5, "dash": "dot"}
        self.traces.append(
            line(edges, heights, colour, line=dotted, name=name, showlegend=bool(name))
        )

    def figure(self, title: str, quantity: str, **layout: Any) -> Figure:
        """The chart component hovers and picks channels, so each layer is declared as one."""
        layers, (low, high) = len(self.names), np.log10([min(self._ticks), max(self._ticks)])
        room = max(0.02, (high - low) / 20)
        x, y = (-0.5, layers - 0.5), (float(low - room), float(high + room))
        across = axis("layer, in the order of the calls")
        if layers <= _MOST_LABELLED:
            labels = [escape(shortened(name, _LABEL_CHARACTERS), False) for name in self.names]
            across = axis(tickvals=[*range(layers)], ticktext=labels, tickangle=-40)
        ticks = {"tickvals": [*self._ticks], "ticktext": [*self._ticks.values()]}
        legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
        return figure(
            title,
            self.traces,
            height=300,
            margin=MARGIN | {"l": 64, "t": 64, "b": 72 if layers <= _MOST_LABELLED else 42},
            showlegend=True,
            legend=legend | {"font": {"size": 11}},
            xaxis=across | {"range": x, "showgrid": False, "zeroline": False},
            yaxis=axis(quantity, type="log", range=y, **ticks),
            meta={"regions": [region(x, y, range(1), range(layers))]},
            **layout,
        )

    def _drawn(self, values: ArrayLike) -> Any:
        return np.clip(np.asarray(values, float), min(self._ticks), max(self._ticks))

"""Two runs of a model, layer by layer."""

from collections.abc import Sequence

import numpy as np

from instnorm_core.features.layers.judging import LayerComparison
from instnorm_core.plotting.depth import DepthChart
from instnorm_core.plotting.style import NEUTRAL, OURS, PALETTE, WARNING, Figure, Part
from instnorm_core.wording import number

_FAULT_FILL = "rgba(213,94,0,0.14)"


def comparison_charts(layers: Sequence[LayerComparison]) -> list[Figure]:
    """The errors where values can be compared, and the statistics where the sizes differ."""
    if not all(layer.same_size for layer in layers):
        return [
            _one_series(layers, "mean_shift", "How far each layer's μ moved", "largest move, in σ"),
            _one_series(
                layers, "std_ratio", "How far each layer's σ moved", "ratio furthest from 1"
            ),
        ]
    if any(layer.where for layer in layers) or not any(layer.inherited for layer in layers):
        return [_error_chart(layers)]
    title = "Which layers amplify the drift"
    return [_error_chart(layers), _one_series(layers, "gain", title, "error out ÷ error in")]


def _error_chart(layers: Sequence[LayerComparison]) -> Figure:
    inherited, own = [layer.inherited for layer in layers], [layer.own for layer in layers]
    facts = [
        f"inherited {number(layer.inherited, 2)}, own {number(layer.own, 2)}" for layer in layers
    ]
    chart = DepthChart([layer.name for layer in layers], [*inherited, *own])
    chart.add("inherited from earlier steps", inherited, facts, OURS)
    chart.add("the layer's own", own, facts, WARNING, "diamond", joined=False)
    return chart.figure("Error along the depth", "relative error", shapes=_first_fault(layers))


def _one_series(layers: Sequence[LayerComparison], field: str, title: str, quantity: str) -> Figure:
    values = [getattr(layer, field) for layer in layers]
    is_ratio = field != "mean_shift"
    chart = DepthChart([layer.name for layer in layers], np.append(values, [1] * is_ratio))
    chart.add("", values, [number(value) for value in values], PALETTE[2], joined=not is_ratio)
    if is_ratio:
        chart.add_level("unchanged", 1, NEUTRAL)
    return chart.figure(title, quantity)


def _first_fault(layers: Sequence[LayerComparison]) -> list[Part]:
    """A band over the first faulty layer, or over the steps that lead to it."""
    for place, layer in enumerate(layers):
        if layer.where:
            left = place - (0.5 if layer.where == "inside" else 1)
            band = {"type": "rect", "x0": left, "x1": left + 1, "yref": "paper", "y0": 0, "y1": 1}
            return [band | {"fillcolor": _FAULT_FILL, "line": {"width": 0}, "layer": "below"}]
    return []

"""Two runs of a model, layer by layer."""

from collections.abc import Sequence

from instnorm_core.features.layers.judging import LayerComparison
from instnorm_core.plotting.depth import DepthChart
from instnorm_core.plotting.style import NEUTRAL, OURS, PALETTE, WARNING, Figure, Part
from instnorm_core.wording import number

_ONE_SERIES = PALETTE[2]  # Neither of the two errors' colours.
_FAULT_FILL = "rgba(213,94,0,0.14)"


def comparison_charts(layers: Sequence[LayerComparison]) -> list[Figure]:
    """The errors where values can be compared, and the statistics where the sizes differ."""
    names = [layer.name for layer in layers]
    if not all(layer.same_size for layer in layers):
        shifts = [layer.mean_shift for layer in layers]
        means = DepthChart(names, shifts)
        means.add("", shifts, [f"{number(shift)} σ" for shift in shifts], _ONE_SERIES)
        spreads = _ratios(names, [layer.std_ratio for layer in layers])
        return [
            means.figure("How far each layer's μ moved", "largest move, in σ"),
            spreads.figure("How far each layer's σ moved", "ratio furthest from 1"),
        ]
    if any(layer.where for layer in layers) or not any(layer.inherited for layer in layers):
        return [_error_chart(layers)]
    gains = _ratios(names, [layer.gain for layer in layers])
    title = "Which layers amplify the drift"
    return [_error_chart(layers), gains.figure(title, "error out ÷ error in")]


def _error_chart(layers: Sequence[LayerComparison]) -> Figure:
    inherited, own = [layer.inherited for layer in layers], [layer.own for layer in layers]
    facts = [
        f"inherited {number(layer.inherited, 2)}, own {number(layer.own, 2)}" for layer in layers
    ]
    chart = DepthChart([layer.name for layer in layers], [*inherited, *own])
    chart.add("inherited from earlier steps", inherited, facts, OURS)
    chart.add("the layer's own", own, facts, WARNING, "diamond", joined=False)
    return chart.figure("Error along the depth", "relative error", shapes=_first_fault(layers))


def _ratios(names: list[str], ratios: list[float]) -> DepthChart:
    chart = DepthChart(names, [*ratios, 1], base=2)
    chart.add("", ratios, [f"×{number(ratio)}" for ratio in ratios], _ONE_SERIES, joined=False)
    chart.add_level("unchanged", 1, NEUTRAL)
    return chart


def _first_fault(layers: Sequence[LayerComparison]) -> list[Part]:
    """A band over the first faulty layer, or over the steps that lead to it."""
    for place, layer in enumerate(layers):
        if layer.where:
            left = place - (0.5 if layer.where == "inside" else 1)
            band = {"type": "rect", "x0": left, "x1": left + 1, "yref": "paper", "y0": 0, "y1": 1}
            return [band | {"fillcolor": _FAULT_FILL, "line": {"width": 0}, "layer": "below"}]
    return []

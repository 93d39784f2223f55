"""Running statistics over a stream of batches, and the last batch's output in each mode."""

import numpy as np

from instnorm_core.features.running_stats.training import Training
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.window import group_name
from instnorm_core.plotting.style import (
    MARGIN,
    NEUTRAL,
    OURS,
    PALETTE,
    TORCH,
    Figure,
    Part,
    axis,
    compact,
    figure,
    finite_range,
    group_colour,
    labelled_axis,
    line,
    measured_from,
    origin,
)

_HOVER = "x+y+name"
_FAINT = "rgba(138,148,163,0.45)"
# The legend has a line of its own under the title, so that it covers no data.
_LEGEND = {
    "showlegend": True,
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 11}},
    "margin": MARGIN | {"t": 54},
}


def running_figures(training: Training) -> list[Figure]:
    """The mean and the variance: our line over torch's, with each group's own as a dot."""
    steps = np.arange(training.schedule.batches + 1)
    channel = training.drawn.channels.start

    def chart(name: str, symbol: str, part: int, *more: Part) -> Figure:
        own = training.groups[part]
        marker = {"color": NEUTRAL, "size": 4, "opacity": 0.6}
        dots: Part = {"name": f"each {symbol}", "mode": "markers", "marker": marker}
        traces = [
            line(steps[1:].repeat(own.shape[1]), compact(own.ravel()), NEUTRAL, **dots),
            line(steps, training.torch[part], TORCH, 6, name="torch", hoverinfo=_HOVER),
            *more,
            line(steps, training.ours[part], OURS, 2, name="ours", hoverinfo=_HOVER),
        ]
        return figure(
            f"Running {name} of channel {channel}",
            traces,
            height=300,
            hovermode="x",
            xaxis=axis("batches seen", zeroline=False, **({"dtick": 1} if len(steps) < 8 else {})),
            yaxis=axis(rangemode="tozero" if part else "normal"),
            **_LEGEND,
        )

    dotted = {"line": {"color": PALETTE[2], "width": 2, "dash": "dot"}, "hoverinfo": _HOVER}
    biased = line(steps, training.biased_var, NEUTRAL, name="if biased") | dotted
    return [chart("mean", "μ", 0), chart("variance", "σ²", 1, biased)]


def output_figures(training: Training, mode: str) -> list[Figure]:
    """The mode in colour, over the other one in grey, so that the axes stay put on a switch."""
    now = training.outputs[mode]
    ((other_mode, other),) = (item for item in training.outputs.items() if item[0] != mode)
    groups = training.drawn.groups
    names = [group_name(training.drawn.layout, group) for group in groups]
    start = origin(*finite_range(training.x))
    x = training.x - start
    mapping = [
        line(_joined(x), _joined(other.y), _FAINT, 1.5),
        *(
            line(xs, ys, group_colour(group), name=name, mode="markers", hoverinfo=_HOVER)
            | {"marker": {"color": group_colour(group), "size": 7}}
            for xs, ys, group, name in zip(x, now.y, groups, names, strict=True)
        ),
    ]
    rows = np.arange(len(groups))
    bars = [
        _error_bars(other.mean, other.std, rows + 0.22, _FAINT, other_mode),
        *(
            _error_bars(now.mean[[i]], now.std[[i]], rows[[i]], group_colour(group), mode)
            for i, group in enumerate(groups)
        ),
    ]
    return [
        figure(
            f"Input to output in {mode} mode ({other_mode} in grey)",
            mapping,
            xaxis=axis(measured_from("x", start)),
            yaxis=axis("y"),
        ),
        figure(
            f"Output's mean ± σ in {mode} mode",
            bars,
            margin=MARGIN | {"l": 16 + 6 * max(map(len, names))},
            xaxis=axis("y"),
            yaxis=labelled_axis(rows, names, range=[len(groups) - 0.4, -0.6], fixedrange=True),
        ),
    ]


def _joined(rows: Array) -> Array:
    """Rows as one line with breaks."""
    return np.column_stack([rows, np.full(len(rows), np.nan)]).ravel()


def _error_bars(mean: Array, std: Array, rows: Array, colour: str, mode: str) -> Part:
    return {
        "type": "scatter",
        "mode": "markers",
        "x": mean,
        "y": rows,
        "marker": {"color": colour, "size": 10},
        "error_x": {"array": std, "color": colour, "thickness": 3, "width": 5},
        "hoverinfo": "x+name",
        "name": mode,
    }

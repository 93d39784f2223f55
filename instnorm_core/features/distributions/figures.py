"""Ridgelines, histograms, and where each group's statistics end up."""

import math

import numpy as np

from instnorm_core.features.distributions.stages import STAGES, Collapse, EpsEffect, Ridges
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.histograms import Histogram
from instnorm_core.measure.window import group_name
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.histograms import steps
from instnorm_core.plotting.style import (
    GRID,
    MARGIN,
    NEUTRAL,
    OURS,
    WARNING,
    Figure,
    Part,
    axis,
    figure,
    finite_range,
    group_colour,
    labelled_axis,
    line,
    measured_from,
    origin,
    region,
    spanning,
)


def ridgeline_pair(before: Ridges, after: Ridges, stage: str) -> list[Figure]:
    return [
        ridgelines("Each group, before", before, "x"),
        ridgelines(f"Each group, {stage}", after, STAGES[stage]),
    ]


def pooled_pair(before: Histogram, after: Histogram, stage: str) -> list[Figure]:
    return [
        pooled_histogram("All values, before", before, "x", NEUTRAL),
        pooled_histogram(f"All values, {stage}", after, STAGES[stage], OURS),
    ]


def ridgelines(title: str, ridges: Ridges, quantity: str) -> Figure:
    """A row for each group, scaled to its own peak."""
    layout, groups = ridges.window.layout, ridges.window.groups
    start = origin(*finite_range(np.concatenate(ridges.edges)))
    outlines: dict[str, list[Array]] = {}
    for row, (group, edges, counts) in enumerate(
        zip(groups, ridges.edges, ridges.counts, strict=True)
    ):
        x = np.r_[edges[0], edges[:-1] / 2 + edges[1:] / 2, edges[-1], np.nan] - start
        y = row + 1 - 0.92 * np.r_[0, counts / max(1, counts.max()), 0, np.nan]
        outlines.setdefault(group_colour(group), []).append(np.array([x, y]))
    joined = {colour: np.hstack(parts) for colour, parts in outlines.items()}
    traces = [line(x, y, colour, 1.5, fill="toself") for colour, (x, y) in joined.items()]
    places = [divmod(group, layout.channels) for group in groups]
    regions = [
        region(None, (row, row + 1), range(n, n + 1), range(c, c + 1))
        for row, (n, c) in enumerate(places)
    ]
    names = [group_name(layout, group) for group in groups]
    return figure(
        title,
        traces,
        height=max(280, 74 + 15 * len(groups)),
        margin=MARGIN | {"l": 12 + 6 * max(map(len, names))},
        xaxis=axis(measured_from(quantity, start)),
        yaxis=labelled_axis(
            np.arange(len(groups)) + 0.6,
            names,
            range=[len(groups) + 0.1, 0],
            tickfont={"size": 11},
            ticklabelstandoff=4,
            fixedrange=True,
        ),
        meta={"regions": regions},
    )


def pooled_histogram(title: str, pooled: Histogram, quantity: str, colour: str) -> Figure:
    """Values beyond the bins get a bar of their own at each end."""
    start = origin(pooled.edges[0], pooled.edges[-1])
    edges = pooled.edges - start
    traces = [steps(edges, pooled.counts, colour)]
    gap = (edges[-1] - edges[0]) / 12
    beyond = [(edges[0] - gap, pooled.below, "below"), (edges[-1] + gap, pooled.above, "above")]
    reach = gap * (1.9 if pooled.below or pooled.above else 0.2)
    if shown := [(x, n, f"{n:,}<br>{where}") for x, n, where in beyond if n]:
        x, y, text = map(list, zip(*shown, strict=True))
        bars = {"type": "bar", "x": x, "y": y, "width": gap / 2, "marker": {"color": WARNING}}
        label = {"text": text, "textposition": "outside", "constraintext": "none"}
        traces.append(bars | label | {"cliponaxis": False, "hoverinfo": "text"})
    return figure(
        title,
        traces,
        height=230,
        hovermode="x",
        xaxis=axis(measured_from(quantity, start), **spanning(edges[0] - reach, edges[-1] + reach)),
        yaxis=axis("values", rangemode="tozero", exponentformat="SI", minexponent=3),
    )


def collapse_chart(collapse: Collapse, layout: Layout) -> Figure:
    """A trail from each group's (mean, std) in the input to where it is now."""
    (mean, std), (new_mean, new_std) = collapse.before, collapse.after
    breaks = np.full_like(mean, np.nan)
    x, y = np.array([collapse.before, collapse.after, (breaks, breaks)]).transpose(1, 2, 0)
    cross = {"symbol": "cross-thin-open", "size": 30, "color": NEUTRAL, "line": {"width": 2}}
    hover = "mean %{x:.5~g}, std %{y:.5~g}"
    return figure(
        "Mean and spread: input ○, now ●, target +",
        [
            line(x.ravel(), y.ravel(), GRID, 1.5),
            line([0], [1], NEUTRAL, mode="markers", marker=cross),
            _markers(mean, std, collapse.groups, layout, hover, "circle-open"),
            _markers(new_mean, new_std, collapse.groups, layout, hover, "circle"),
        ],
        xaxis=axis("mean"),
        yaxis=axis("standard deviation", rangemode="tozero"),
    )


def eps_chart(effect: EpsEffect, layout: Layout) -> Figure:
    """Every group sits on the curve var / (var + eps)."""
    known = [*effect.var[(effect.var > 0) & np.isfinite(effect.var)], effect.eps or 1]
    low, high = max(-300, math.log10(min(known)) - 2), min(300, math.log10(max(known)) + 1)
    var = np.logspace(low, high, 120)
    # With running statistics the ratio is a factor on the output's variance, not that variance.
    given, result = ("running", "σ² / (σ² + ε)") if effect.running else ("input", "output variance")
    hover = "σ² %{x:.3~g} gives %{y:.6~g}"
    label: Part = {"mode": "lines+text", "text": ["", "ε"], "textposition": "top center"}
    marks = [line([effect.eps] * 2, [0, 1.04], NEUTRAL, 1, **label)] if effect.eps else []
    return figure(
        "How ε lowers the output variance: σ² / (σ² + ε)",
        [
            line(var, var / (var + effect.eps), NEUTRAL, 1.5),
            *marks,
            _markers(
                np.maximum(effect.var, var[0]), effect.kept, effect.groups, layout, hover, "circle"
            ),
        ],
        xaxis=axis(
            f"{given} variance σ²" + (" (0 at the left end)" if (effect.var == 0).any() else ""),
            type="log",
            dtick=max(1, round((high - low) / 6)),
        ),
        yaxis=axis(result, range=[-0.06, 1.16]),
    )


def _markers(x: Array, y: Array, groups: Array, layout: Layout, hover: str, symbol: str) -> Part:
    return {
        "type": "scatter",
        "mode": "markers",
        "x": x,
        "y": y,
        "customdata": np.column_stack(np.divmod(groups, layout.channels)).tolist(),
        "meta": "groups",
        "hovertemplate": f"n=%{{customdata[0]}}, c=%{{customdata[1]}}: {hover}<extra></extra>",
        "marker": {
            "color": list(map(group_colour, groups)),
            "symbol": symbol,
            "size": 10 if len(groups) <= 50 else 6,
            "line": {"width": 2 if "open" in symbol else 0},
        },
    }

"""Ridgelines, histograms, and where each group's statistics end up."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from instnorm_core.features.distributions.stages import STAGES, Collapse, EpsEffect, Pooled, Ridges
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.window import group_name
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.histograms import steps
from instnorm_core.plotting.style import (
    GRID,
    MARGIN,
    NEUTRAL,
    NOT_FINITE,
    OURS,
    WARNING,
    Figure,
    Part,
    axis,
    compact,
    figure,
    finite_range,
    glide_frame,
    group_colour,
    labelled_axis,
    line,
    measured_from,
    origin,
    region,
    spanning,
)
from instnorm_core.wording import digits_for, number

_SQUEEZED = 0.2  # Ridges that cover less of an axis than this get an axis of their own.


def ridgeline_pair(stages: Mapping[str, Ridges], stage: str) -> list[Figure]:
    """The groups at the raw stage and at `stage`. The second can play through all `stages`.

    Both have the axis that holds every stage, unless that would squeeze one of them.
    """
    reaches = {name: finite_range(np.concatenate(each.edges)) for name, each in stages.items()}
    whole = finite_range(np.array([*reaches.values()]))
    narrowest = min(high / 2 - low / 2 for low, high in (reaches["raw"], reaches[stage]))
    shared = narrowest >= _SQUEEZED * (whole[1] / 2 - whole[0] / 2)

    def drawn(name: str, title: str, reach: tuple[float, float]) -> Figure:
        return ridgelines(f"Each group, {title}", stages[name], STAGES[name], reach)

    before = drawn("raw", "before", whole if shared else reaches["raw"])
    after = drawn(stage, stage, whole if shared else reaches[stage])
    after["layout"]["meta"]["frames"] = [glide_frame(drawn(name, name, whole)) for name in stages]
    return [before, after]


def pooled_pair(before: Pooled, after: Pooled, stage: str) -> list[Figure]:
    """Histograms of all values `before`, and `after` they have reached `stage`."""
    return [
        pooled_histogram("All values, before", before, "x", NEUTRAL),
        pooled_histogram(f"All values, {stage}", after, STAGES[stage], OURS),
    ]


@np.errstate(all="ignore")
def ridgelines(title: str, ridges: Ridges, quantity: str, reach: tuple[float, float]) -> Figure:
    """A row for each group, scaled to its own peak, on an axis of `quantity` that spans `reach`."""
    layout, groups = ridges.window.layout, ridges.window.groups
    start = origin(*reach)
    room = (reach[1] / 2 - reach[0] / 2) / (3 if ridges.left_out else 12) or 1
    low, high = np.nan_to_num([reach[0] - start - room, reach[1] - start + room])
    outlines: dict[str, list[Array]] = {}
    for row, (group, edges, counts) in enumerate(
        zip(groups, ridges.edges, ridges.counts, strict=True)
    ):
        x = np.r_[edges[0], edges[:-1] / 2 + edges[1:] / 2, edges[-1], np.nan] - start
        y = row + 1 - 0.92 * np.r_[0, counts / max(1, counts.max()), 0, np.nan]
        outlines.setdefault(group_colour(group), []).append(np.array([x, y]))
    joined = {colour: np.hstack(parts) for colour, parts in outlines.items()}
    traces = [
        line(compact(x), compact(y), colour, 1.5, fill="toself")
        for colour, (x, y) in joined.items()
    ]
    if ridges.left_out:
        traces.append(_outlier_marks(ridges, start, low, high))
    regions = [
        region(None, (row, row + 1), range(n, n + 1), range(c, c + 1))
        for row, (n, c) in enumerate(divmod(group, layout.channels) for group in groups)
    ]
    spoiled = [
        _edge_label(text, 0, NOT_FINITE, y=row + 0.3)
        for row, text in enumerate(ridges.spoiled)
        if text
    ]
    names = [group_name(layout, group) for group in groups]
    return figure(
        title,
        traces,
        height=max(280, 74 + 15 * len(groups)),
        margin=MARGIN | {"l": 12 + 6 * max(map(len, names))},
        xaxis=axis(measured_from(quantity, start), **spanning(low, high)),
        yaxis=labelled_axis(
            np.arange(len(groups)) + 0.6,
            names,
            range=[len(groups) + 0.1, 0],
            tickfont={"size": 11},
            ticklabelstandoff=4,
            fixedrange=True,
        ),
        annotations=spoiled,
        meta={"regions": regions},
    )


def _outlier_marks(ridges: Ridges, start: float, low: float, high: float) -> Part:
    """Each extreme with its value: a dot in its place, or an arrow if that is off the axis."""
    values = ridges.outliers.ravel()
    x, inset = values - start, high / 40 - low / 40
    symbols = np.select(
        [x < low + inset, x > high - inset], ["triangle-left", "triangle-right"], "circle"
    )
    # A number goes on the side away from its ridge, unless an edge leaves no room there.
    rightwards = np.where(np.arange(len(x)) % 2, x < high - 6 * inset, x < low + 6 * inset)
    colours = [group_colour(group) for group in ridges.window.groups for _ in range(2)]
    digits = digits_for(start, high - low)
    return line(
        x.clip(low + inset, high - inset),
        np.arange(len(x)) // 2 + 0.55,
        NEUTRAL,
        mode="markers+text",
        marker={"symbol": symbols.tolist(), "color": colours, "size": 8},
        text=[number(value, digits) for value in values],
        textposition=np.where(rightwards, "middle right", "middle left").tolist(),
        textfont={"size": 11},
    )


def pooled_histogram(title: str, pooled: Pooled, quantity: str, colour: str) -> Figure:
    """All values of `quantity`. Those beyond the bins are named at the edge, with the furthest."""
    start = origin(pooled.edges[0], pooled.edges[-1])
    edges = pooled.edges - start
    room = (edges[-1] - edges[0]) / 60
    digits = digits_for(start, edges[-1] - edges[0])
    lowest, highest = (number(value, digits) for value in pooled.extremes)
    beyond = [
        f"← {pooled.below:,} more,<br>down to {lowest}" * (pooled.below > 0),
        f"{pooled.above:,} more, →<br>up to {highest}" * (pooled.above > 0),
    ]
    return figure(
        title,
        [steps(edges, pooled.counts, colour)],
        height=230,
        hovermode="x",
        xaxis=axis(measured_from(quantity, start), **spanning(edges[0] - room, edges[-1] + room)),
        yaxis=axis("values", rangemode="tozero", exponentformat="SI", minexponent=3),
        annotations=[
            _edge_label(text, side, WARNING, y=1, yref="paper")
            for side, text in enumerate(beyond)
            if text
        ],
    )


def _edge_label(text: str, side: int, colour: str, **place: Any) -> Part:
    """A label against the left edge (`side` 0) or the right edge (1) of a chart."""
    edge = {"xref": "paper", "x": side, "align": ("left", "right")[side], "showarrow": False}
    return {"text": text, "font": {"size": 12, "color": colour}, **edge, **place}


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
    # A log axis has no 0, so constant groups are crosses at its left end.
    hover, constant = "σ² = %{text} gives %{y:.6~g}", effect.var == 0
    groups = _markers(
        np.maximum(effect.var, var[0]), effect.kept, effect.groups, layout, hover, "circle"
    )
    groups["text"] = [number(value) for value in effect.var]
    groups["marker"]["symbol"] = np.where(constant, "x", "circle").tolist()
    label: Part = {"mode": "lines+text", "text": ["", "ε"], "textposition": "top center"}
    marks = [line([effect.eps] * 2, [0, 1.04], NEUTRAL, 1, **label)] if effect.eps else []
    return figure(
        "How ε lowers the output variance: σ² / (σ² + ε)",
        [line(var, var / (var + effect.eps), NEUTRAL, 1.5), *marks, groups | {"cliponaxis": False}],
        xaxis=axis(
            f"{given} variance σ²" + " (✕ is constant: σ² = 0)" * bool(constant.any()),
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

"""Four norms side by side, and the experiments on them."""

import itertools
from typing import Any

import numpy as np

from instnorm_core.features.compare.experiments import Disturbance, Ripple, Shrinking
from instnorm_core.features.compare.norms import Comparison, Norm, Outcome, window_slices
from instnorm_core.features.compare.tiling import Seams
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.window import Window, group_name
from instnorm_core.plotting.histograms import steps
from instnorm_core.plotting.sheet import GUTTER, box, sheet_heatmap
from instnorm_core.plotting.style import (
    GRID,
    MARGIN,
    NEUTRAL,
    PALETTE,
    Figure,
    Part,
    axis,
    cell_values,
    colours,
    compact,
    figure,
    finite_range,
    group_colour,
    labelled_axis,
    line,
    region,
    spanning,
)
from instnorm_core.wording import count, number

PICTURE_VALUES = 5_000
SEAM_VALUES = 6_400
PICTURE_WIDTH = 165  # Pixels: four fit beside the sidebar of a laptop, and two across a phone.
_COLOURS = dict(zip(("instance", "batch", "layer", "group"), PALETTE, strict=False))
_MARGIN = {"l": 30, "r": 2, "t": 70, "b": 22}
_TICKS: Part = {"tickfont": {"size": 11}, "tickangle": 0, "ticklabelstandoff": 2}
# plotly would write in near black on an empty cell, which a dark theme hides.
_ZERO = f'<span style="color:{NEUTRAL}">0</span>'
_MOVED = [[0, "#FBE3B3"], [0.5, "#F0A04B"], [1, "#B2382B"]]


def norm_pictures(comparison: Comparison) -> list[Figure]:
    """Each norm's output, framed by what shares statistics. Its histogram is the colour key."""
    thumbnails, outcomes = comparison.thumbnails, comparison.outcomes
    layout, window = thumbnails.layout, thumbnails.window
    scale = _shared_colours([outcome.drawn for outcome in outcomes])
    reach = finite_range(np.concatenate([outcome.histogram.edges for outcome in outcomes]))

    def picture(outcome: Outcome) -> Figure:
        norm, counted = outcome.norm, outcome.histogram
        shades = {"colorscale": scale["colorscale"], "start": scale["zmin"], "stop": scale["zmax"]}
        below = {"xaxis": "x2", "yaxis": "y2", "fillgradient": {"type": "horizontal", **shades}}
        distribution = steps(counted.edges, counted.counts, NEUTRAL) | below
        # No label on hover: it would cover the block that lights up.
        silent = {"hovertemplate": "", "hoverinfo": "skip"}
        values = sheet_heatmap(outcome.drawn, window.channels, window.samples.start, silent | scale)
        frame = _blocks(window, norm)
        frame["yaxis"]["domain"] = [0.33, 1]
        frame["meta"]["regions"][0]["values"] = cell_values(thumbnails.plane, GUTTER)
        return _captioned(
            norm,
            [
                f"over {norm.axes(layout)}",
                f"{count(norm.statistics(layout), 'pair')} of μ and σ²",
                f"{norm.values_each(layout):,} values behind each",
            ],
            [*values, distribution],
            height=400,
            margin=frame.pop("margin") | {"t": 86, "b": 38},
            xaxis2=axis("output y", anchor="y2", **spanning(*reach), nticks=6, tickangle=0),
            yaxis2={"anchor": "x2", "domain": [0, 0.22], "visible": False, "rangemode": "tozero"},
            **frame,
        )

    return [picture(outcome) for outcome in outcomes]


def ripple_maps(disturbance: Disturbance, window: Window) -> list[Figure]:
    """The RMS change of each group's outputs under each norm, on one scale."""
    shown = [ripple.within(window) for ripple in disturbance.ripples]
    largest = finite_range(np.array(shown))[1] or 1

    def ripple_map(ripple: Ripple, cells: Array) -> Figure:
        text = [[number(value, 2).replace("NaN", "") for value in row] for row in cells]
        trace = {
            "type": "heatmap",
            "x": np.arange(window.channels.start, window.channels.stop + 1),
            "y": np.arange(window.samples.start, window.samples.stop + 1),
            "z": np.where(cells > 0, cells.clip(max=largest), np.nan),
            "zmin": 0,
            "zmax": largest,
            "colorscale": _MOVED,
            "showscale": False,
            "xgap": 4,
            "ygap": 4,
            "text": np.where(cells == 0, _ZERO, text).tolist(),
            "texttemplate": "%{text}",
            "hoverongaps": False,
            "hovertemplate": "moves by %{z:.3~g} RMS<extra></extra>",
        }
        frame = _blocks(window, ripple.norm, colour=GRID)
        rows, columns = cells.shape
        longest = max(len(label) for row in text for label in row)
        frame["meta"]["labels"] = {"columns": columns, "rows": rows, "characters": longest}
        if disturbance.swapped is not None and disturbance.swapped in window.samples:
            place = {"x": 0.5, "xref": "paper", "y": disturbance.swapped + 0.5, "showarrow": False}
            frame["annotations"] = [{"text": "swapped", "bgcolor": GRID, **place}]
        moves = [f"{count(ripple.moved, 'other output')} moved", f"by {number(ripple.rms, 2)} RMS"]
        facts = moves if ripple.moved else ["no other output moves"]
        return _captioned(ripple.norm, facts, [trace], height=250, **frame)

    return [ripple_map(*pair) for pair in zip(disturbance.ripples, shown, strict=True)]


def shrinking_chart(shrinking: Shrinking) -> Figure:
    """Norms that coincide are told apart by rings of different sizes."""
    sizes, traces = shrinking.sizes, []
    for i, (name, distances) in enumerate(shrinking.distances.items()):
        colour = _COLOURS[name]
        if distances.any():
            band = np.r_[distances.min(axis=1), distances.max(axis=1)[::-1]]
            look = {"fill": "toself", "opacity": 0.4, "showlegend": False}
            traces.append(line(sizes + sizes[::-1], band, colour, 0, **look))
        marker = {"size": 5 + 5 * i, "symbol": "circle-open", "line": {"width": 2}}
        traces.append(
            line(
                sizes,
                distances.mean(axis=1),
                colour,
                name=name,
                mode="lines+markers",
                marker=marker,
                cliponaxis=False,
                hoverinfo="all",
                hovertemplate="%{y:.3~g}",
            )
        )
    return figure(
        f"Sample {shrinking.sample} against its output in the full batch",
        traces,
        height=300,
        showlegend=True,
        legend={"x": 1.04, "y": 1},
        margin=MARGIN | {"t": 40, "r": 112},
        hovermode="x unified",
        xaxis=labelled_axis(
            sizes, [f"{size:,}" for size in sizes], "batch size", type="log", ticklabelstandoff=10
        ),
        yaxis=axis("RMS difference", rangemode="tozero"),
    )


def seam_figures(seams: Seams) -> list[Figure]:
    """One group normalized whole, in tiles, and the difference; then every norm's change."""
    thumbnails = seams.thumbnails
    with np.errstate(all="ignore"):
        difference = seams.tiled - seams.whole
    outputs = _shared_colours([seams.whole, seams.tiled])
    reach = finite_range(np.array([seams.whole, seams.tiled]))
    name = group_name(thumbnails.layout, thumbnails.groups[0])

    def picture(title: str, fact: str, values: Array, scale: Part, **limits: Any) -> Figure:
        if thumbnails.layout.dims == 1:
            places = thumbnails.places.ravel()
            traces = [line(places, compact(values.ravel()), _COLOURS["instance"], 1.5)]
            borders = [part.start - 0.5 for part in seams.cuts[0][1:]]
            frame = {
                "xaxis": axis(nticks=4, showgrid=False, zeroline=False, tickangle=0),
                "yaxis": axis(**limits),
                "shapes": [_border(x) for x in borders if values is not seams.whole],
                "margin": _MARGIN | {"t": 54, "l": 40},
            }
        else:
            key = {"orientation": "h", "y": -0.03, "yanchor": "top", "nticks": 5, "tickangle": 0}
            bar = {"showscale": True, "colorbar": scale["colorbar"] | key}
            traces = sheet_heatmap(values, range(1), 0, scale | bar)
            frame = {
                "xaxis": {"visible": False},
                "yaxis": {"visible": False, "autorange": "reversed"},
                "margin": {"l": 4, "r": 4, "t": 54, "b": 40},
            }
        return _captioned(title, [fact], traces, height=270, **frame)

    bars = {
        "type": "bar",
        "x": list(seams.distances),
        "y": np.array(list(seams.distances.values())),
        "text": [number(distance, 2) for distance in seams.distances.values()],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": [_COLOURS[name] for name in seams.distances]},
        "hoverinfo": "skip",
    }
    return [
        picture("Whole", f"instance norm of {name}", seams.whole, outputs, range=reach),
        picture("In tiles", "each normalized alone", seams.tiled, outputs, range=reach),
        picture("The seams", "in tiles − whole", difference, _shared_colours([difference])),
        _captioned(
            "Every norm",
            ["RMS change, all values"],
            [bars],
            height=270,
            margin={"l": 2, "r": 2, "t": 66, "b": 40},
            xaxis={"tickangle": 0, "tickfont": {"size": 11}},
            yaxis={"visible": False, "rangemode": "tozero"},
        ),
    ]


def _captioned(name: Norm | str, facts: list[str], traces: list[Part], **layout: Any) -> Figure:
    spec = figure(str(name).capitalize(), traces, **layout)
    # Plotly sets a lone line lower than the first of several, so a blank one follows.
    subtitle = {"text": "<br>".join([*facts, " "]), "font": {"size": 12, "weight": 400}}
    spec["layout"]["title"]["subtitle"] = subtitle
    return spec


def _shared_colours(pictures: list[Array]) -> Part:
    """One scale for several pictures. The furthest values saturate, or they would fade the rest."""
    values = np.sort(np.array(pictures)[np.isfinite(pictures)])
    tail = len(values) // 100
    return colours(*finite_range(values[tail : len(values) - tail])) | {"showscale": False}


def _border(x: float) -> Part:
    look = {"color": NEUTRAL, "width": 1, "dash": "dot"}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": look}


def _blocks(window: Window, norm: Norm, colour: str = "") -> Part:
    """A window's layout, with a frame around each block of groups that share statistics.

    A frame is left open on a side where its block goes on beyond the window.
    """
    layout, samples, channels = window.layout, window.samples, window.channels
    rows, columns = (range(p.start, p.stop) for p in norm.reach(window_slices(window)))
    shapes = []
    for n, c in itertools.product(rows[:: norm.samples], columns[:: norm.channels]):
        block = (n // norm.samples * layout.channels + c) // norm.channels
        x = max(c, channels.start - 1), min(c + norm.channels, channels.stop + 1)
        y = max(n, samples.start - 1), min(n + norm.samples, samples.stop + 1)
        sides = x[0] + GUTTER, x[1] - GUTTER, y[0] + GUTTER, y[1] - GUTTER
        shapes.append(box(*sides, colour or group_colour(block)))
        shapes[-1]["line"]["width"] = 3 if len(channels) <= 4 else 2
    row_names = [f"n={n}" if layout.batched else "" for n in samples]
    labelled = channels[:: 1 if len(channels) <= 4 else 2 if channels.stop <= 100 else 3]
    spans = (columns.start, columns.stop), (rows.start, rows.stop)
    return {
        "margin": _MARGIN | {"l": 8 + 7 * len(row_names[-1])},
        "xaxis": labelled_axis(
            [c + 0.5 for c in labelled],
            [f"c={c}" for c in labelled],
            range=(channels.start, channels.stop),
            fixedrange=True,
            **_TICKS,
        ),
        "yaxis": labelled_axis(
            [n + 0.5 for n in samples],
            row_names,
            range=(samples.stop, samples.start),
            fixedrange=True,
            **_TICKS,
        ),
        "shapes": shapes,
        "meta": {"regions": [region(*spans, rows, columns, (norm.samples, norm.channels))]},
    }

"""How large the errors are, ours beside torch's."""

import numpy as np

from instnorm_core.features.match.sweep import SWEEPS, Sweep
from instnorm_core.measure.error_loops import UNIT_EDGES
from instnorm_core.measure.errors import Difference
from instnorm_core.measure.maps import GroupMap
from instnorm_core.plotting.maps import group_map
from instnorm_core.plotting.style import (
    MARGIN,
    OURS,
    TORCH,
    Figure,
    axis,
    figure,
    labelled_axis,
    line,
)

_SIDES = {"ours": OURS, "torch": TORCH}
_WHOLE_EDGES = (f"{e:.0f}" if e < 1e3 else f"2<sup>{np.log2(e):.0f}</sup>" for e in UNIT_EDGES[4:])
_BIN_NAMES = ["0", "⅛", "¼", "½", *_WHOLE_EDGES, "∞"]
_FEWEST_BINS = 6
_ABOVE = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}  # So it covers no data.
# plotly would label the ticks between powers of ten with one digit, so that 0.3 reads as 3.
_LOG = {"type": "log", "minorloglabels": "complete"}
_SMALLEST_UNITS, _LARGEST_UNITS = 0.01, 1e18


def error_histogram(ours: Difference, theirs: Difference) -> Figure:
    """Our errors against float64, beside torch's."""
    sides = ours.unit_counts, theirs.unit_counts
    used = max(_FEWEST_BINS, int(np.flatnonzero(sum(sides))[-1]) + 1)
    look = {"type": "bar", "hovertemplate": "%{y:,} values"}
    bars = [
        look | {"name": name, "y": counts[:used], "marker": {"color": colour}}
        for (name, colour), counts in zip(_SIDES.items(), sides, strict=True)
    ]
    decades = np.log10(ours.unit_counts.sum())
    return figure(
        "Error of each value against float64",
        bars,
        showlegend=True,
        legend=_ABOVE,
        margin=MARGIN | {"t": 54},
        xaxis=labelled_axis(range(used), _BIN_NAMES[:used], "rounding units, up to"),
        yaxis=axis(
            "values",
            **_LOG,
            dtick=1 + int(decades / 5),
            range=[-0.3, decades * 1.2 + 0.1],
            exponentformat="SI",
            minexponent=3,
        ),
    )


def error_group_map(errors: GroupMap) -> Figure:
    return group_map(
        "Ours vs torch in each group, in rounding units", errors, from_zero=True, height=280
    )


def sweep_chart(sweep: Sweep) -> Figure:
    """A log axis has no 0 and no ∞, so those are drawn at its ends."""
    traces = [
        line(
            sweep.settings,
            units.clip(_SMALLEST_UNITS, _LARGEST_UNITS),
            colour,
            name=name,
            mode="lines+markers",
            hoverinfo="x+text+name",
            hovertext=[f"{value:.3g} units" for value in units],
        )
        for (name, colour), units in zip(_SIDES.items(), (sweep.ours, sweep.torch), strict=True)
    ]
    return figure(
        "Largest error against float64",
        traces,
        height=320,
        showlegend=True,
        legend=_ABOVE,
        margin=MARGIN | {"l": 64, "t": 54},
        xaxis=axis(SWEEPS[sweep.over], **_LOG),
        yaxis=axis("rounding units", **_LOG),
    )

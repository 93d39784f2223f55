"""One number per group, as an N × C heatmap."""

import numpy as np

from instnorm_core.measure.maps import GroupMap
from instnorm_core.plotting.style import (
    Figure,
    Part,
    axis,
    cell_labels,
    colourbar_margin,
    colours,
    compact,
    figure,
    finite_range,
    not_finite_cells,
    picking,
    region,
)
from instnorm_core.wording import digits_for, number

_LABELLED_CELLS = 96  # More numbers than this are too small to read.


def group_map(title: str, values: GroupMap, *, from_zero: bool = False, height: int = 0) -> Figure:
    """A heatmap of `values`. `from_zero` suits errors; a `height` of 0 follows the samples."""
    layout, cells, (tall, wide) = values.layout, values.cells, values.block
    low, high = finite_range(cells)
    low = 0 if from_zero else low
    trace = {
        "type": "heatmap",
        "z": compact(cells.clip(low, high)),  # An infinite cell takes the strongest colour.
        "x": np.arange(cells.shape[1] + 1) * wide - 0.5,
        "y": np.arange(cells.shape[0] + 1) * tall - 0.5,
        "hovertemplate": "n=%{customdata[0]}, c=%{customdata[1]}: %{z:.6~g}<extra></extra>",
        **picking(*np.divmod(values.groups, layout.channels)),
    }
    x, y = (-0.5, layout.channels - 0.5), (-0.5, layout.samples - 0.5)
    meta: Part = {
        "regions": [region(x, y, range(layout.samples), range(layout.channels), values.block)]
    }
    if cells.size <= _LABELLED_CELLS:
        digits = digits_for(max(-low, high), high - low)
        text = [[number(value, digits) for value in row] for row in cells]
        trace |= {"text": text, "texttemplate": "%{text}", "xgap": 2, "ygap": 2}
        meta["labels"] = cell_labels(cells.shape[1], len(cells), np.ravel(text))
    return figure(
        title,
        [
            *not_finite_cells(trace, cells.clip(low, high)),
            trace | colours(low, high) | {"reversescale": from_zero},
        ],
        height=height or min(320, 130 + 30 * layout.samples),
        margin=colourbar_margin(low, high),
        xaxis=_index_axis("channel c", layout.channels, x),
        yaxis=_index_axis("sample n", layout.samples, y[::-1]) | {"visible": layout.batched},
        meta=meta,
    )


def _index_axis(title: str, size: int, limits: tuple[float, ...]) -> Part:
    ticks = {"dtick": 1} if size <= 8 else {}
    return axis(title, range=limits, showgrid=False, zeroline=False, **ticks)

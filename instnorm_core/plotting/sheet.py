"""The tensor itself, as a grid with one framed thumbnail per group.

The thumbnail of sample n and channel c fills the unit square at x = c, y = n, less a gutter.
"""

from itertools import product

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.measure.thumbnails import Thumbnails
from instnorm_core.measure.window import Pick, group_name
from instnorm_core.plotting.style import (
    GRID,
    MARGIN,
    NEUTRAL,
    Figure,
    Part,
    cell_labels,
    colourbar_margin,
    colours,
    compact,
    figure,
    finite_range,
    group_colour,
    labelled_axis,
    line,
    region,
)
from instnorm_core.wording import digits_for, number, span

GRID_VALUES = 11_000
DETAIL_VALUES = 6_400
_LABELLED_VALUES = 600
GUTTER = 0.04
_SLICE_GAP = 0.03


def sheet_figures(thumbnails: Thumbnails, pick: Pick | None = None) -> list[Figure]:
    """Before and after. With a pick, the picked value is marked."""
    names = ("Before: x", "After: y")
    if pick:
        where = group_name(thumbnails.window.layout, pick.group(thumbnails.window.layout))
        names = (f"Group {where}, before", f"Group {where}, after")
    return [
        _grid(name, thumbnails, values, pick)
        for name, values in zip(names, (thumbnails.before, thumbnails.after), strict=True)
    ]


def value_at(thumbnails: Thumbnails, across: float, down: float) -> int:
    """The value drawn at a point of a thumbnail, given as fractions of its width and height."""
    depth, height, width = thumbnails.kept
    x, y = _cells(len(width), 1), _cells(len(height), len(depth))
    column, row = (
        int(abs(cells.mean(axis=1) - at).argmin()) for cells, at in ((x, across), (y, down))
    )
    index = depth[row // len(height)], height[row % len(height)], width[column]
    layout = thumbnails.window.layout
    return int(np.ravel_multi_index(index[-layout.dims :], layout.spatial))


def _cells(length: int, slices: int) -> Array:
    """The (start, end) of each cell along one side of a thumbnail."""
    size = (1 - 2 * GUTTER - _SLICE_GAP * (slices - 1)) / (length * slices)
    i = np.arange(length * slices)
    starts = GUTTER + i * size + i // length * _SLICE_GAP
    return np.column_stack([starts, starts + size])


def _grid(title: str, thumbnails: Thumbnails, values: Array, pick: Pick | None) -> Figure:
    window, layout = thumbnails.window, thumbnails.window.layout
    samples, channels = window.samples, window.channels
    low, high = finite_range(values)
    labels = _labels(values, low, high, 4 if pick else 2)
    x, y = (channels.start, channels.stop), (samples.start, samples.stop)
    shapes = [
        box(c + GUTTER, c + 1 - GUTTER, n + GUTTER, n + 1 - GUTTER, group_colour(group))
        for group, (n, c) in zip(window.groups, product(samples, channels), strict=True)
    ]
    row_names = [f"n={n}" if layout.batched else "" for n in samples]
    rows = labelled_axis([n + 0.5 for n in samples], row_names, range=y[::-1])
    if layout.dims == 1:
        traces, margin = _curves(thumbnails, values, labels, low, high), MARGIN
        title += f"  <span style='font-weight:400'>({span(low, high)})</span>"
    else:
        # Centred on its own mean, one group is the same picture before and after.
        with np.errstate(all="ignore"):
            scale = colours(low, high, float(values.mean()) if pick else 0.0)
        traces = [sheet_heatmap(thumbnails, values, labels) | scale]
        margin = colourbar_margin(low, high)
    columns = labelled_axis([c + 0.5 for c in channels], [f"c={c}" for c in channels], range=x)
    shape = layout.spatial[0] / layout.spatial[-1]
    if layout.dims == 2 and labels is None and 0.4 < shape < 2.5:
        rows |= {"scaleanchor": "x", "scaleratio": shape, "constrain": "domain"}  # Square pixels.
        columns |= {"constrain": "domain"}
    if pick:
        shapes.append(_mark(thumbnails, pick))
    meta: Part = {"regions": [region(x, y, samples, channels)], "values": True, "quiet": bool(pick)}
    if labels is not None:
        across = len(channels) * values.shape[4]
        meta["labels"] = cell_labels(across, values.size // across, labels.flat)
    row_height = 96 if layout.dims < 3 else 64 * max(values.shape[2], 2)
    return figure(
        title,
        traces,
        height=260 if pick else min(520, max(330, 60 + row_height * len(samples))),
        margin=margin | {"b": 26, "l": 14 + 7 * len(row_names[-1])},
        xaxis=columns,
        yaxis=rows,
        shapes=shapes,
        meta=meta,
    )


def _labels(values: Array, low: float, high: float, digits: int) -> Array | None:
    """Every value as text, where there are few enough to read."""
    if values.size > _LABELLED_VALUES:
        return None
    size = max(-low, high)
    digits = digits_for(size, high - low, digits)
    if 0.1 <= size < 1e6:
        decimals = max(digits - 1 - int(np.floor(np.log10(size))), int(size < 100))
        texts = [f"{v:z.{decimals}f}" if np.isfinite(v) else number(v) for v in values.flat]
    else:
        texts = [number(v, digits) for v in values.flat]
    return np.array(texts).reshape(values.shape)


def sheet_heatmap(thumbnails: Thumbnails, values: Array, labels: Array | None) -> Part:
    """One trace for all thumbnails. Empty rows and columns make the gutters."""
    rows, columns, depth, height, width = values.shape

    def edges(starts: range, length: int, slices: int) -> Array:
        cells = _cells(length, slices).reshape(slices, length, 2)
        within = np.column_stack([cells[..., 0], cells[:, -1, 1]]).ravel()
        return (np.array(starts)[:, None] + within).ravel()  # type: ignore[no-any-return]

    def arranged(cells: Array, blank: float | str) -> Array:
        sheet = np.full((rows, depth, height + 1, columns, width + 1), blank, cells.dtype)
        sheet[:, :, :-1, :, :-1] = cells.transpose(0, 2, 3, 1, 4)
        return sheet.reshape(rows * depth * (height + 1), -1)[:-1, :-1]

    trace = {
        "type": "heatmap",
        "x": edges(thumbnails.window.channels, width, 1),
        "y": edges(thumbnails.window.samples, height, depth),
        "z": arranged(compact(values), np.nan),
        "hoverongaps": False,
        "hovertemplate": "%{z:.7~g}<extra></extra>",
    }
    if labels is not None:
        trace |= {"text": arranged(labels, "").tolist(), "texttemplate": "%{text}"}
    return trace


def _curves(
    thumbnails: Thumbnails, values: Array, labels: Array | None, low: float, high: float
) -> list[Part]:
    """A curve in each thumbnail, all on one scale."""

    def down(value: Array) -> Array:
        share = (value / 2 - low / 2) / (high / 2 - low / 2) if high > low else value * 0 + 0.5
        return 0.88 - 0.66 * share

    window, across = thumbnails.window, _cells(values.shape[-1], 1).mean(axis=1)
    traces = []
    if low < 0 < high:
        levels = np.repeat(np.array(window.samples) + down(np.zeros(1)), 3)
        ends = np.tile([window.channels.start, window.channels.stop, np.nan], len(window.samples))
        traces.append(line(ends, levels, GRID))
    for group, at in zip(window.groups, np.ndindex(values.shape[:2]), strict=True):
        n, c = divmod(group, window.layout.channels)
        curve = np.where(np.isfinite(values[at]), values[at], np.nan).ravel()
        trace = line(compact(c + across), compact(n + down(curve)), group_colour(group), 1.5)
        trace |= {"customdata": compact(curve), "hoverinfo": "all"}
        trace["hovertemplate"] = "%{customdata:.7~g}<extra></extra>"
        if labels is not None:
            trace |= {"text": labels[at].ravel().tolist(), "texttemplate": "%{text}"}
            trace |= {"mode": "lines+markers+text", "textposition": "top center"}
        traces.append(trace)
    return traces


def _mark(thumbnails: Thumbnails, pick: Pick) -> Part:
    """A box around the picked value, or around the drawn value that stands for it."""
    index = (0, 0, *pick.index(thumbnails.window.layout)[-thumbnails.window.layout.dims :])[-3:]
    d, h, w = (i // kept.step for i, kept in zip(index, thumbnails.kept, strict=True))
    depth, height, width = map(len, thumbnails.kept)
    x0, x1 = pick.channel + _cells(width, 1)[w]
    y0, y1 = pick.sample + _cells(height, depth)[d * height + h]
    return box(x0, x1, y0, y1, NEUTRAL if height == 1 else "#15181D")


def box(x0: float, x1: float, y0: float, y1: float, colour: str) -> Part:
    """A frame from (x0, y0) to (x1, y1)."""
    corners = {"x0": x0, "x1": x1, "y0": y0, "y1": y1}
    return {"type": "rect", **corners, "line": {"color": colour, "width": 3}}

"""The picked group, large: an image, three slices through a volume, or a signal."""

import numpy as np

from instnorm_core.data.files import Geometry
from instnorm_core.features.groups.pictures import (
    PICTURE_SIDE,
    colour_scales,
    drawn_aspect,
    not_finite_marks,
    picture_figure,
    scale_remarks,
)
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.planes import Plane, planes
from instnorm_core.measure.thumbnails import Thumbnails, thumbnails
from instnorm_core.measure.window import Pick, group_name
from instnorm_core.norm.case import Case
from instnorm_core.plotting.pictures import PICTURE_BYTES, ColourScale, image_trace
from instnorm_core.plotting.sheet import HEATMAP_VALUES, box, value_labels
from instnorm_core.plotting.style import (
    MARGIN,
    WARNING,
    Figure,
    Part,
    axis,
    cell_labels,
    cell_values,
    compact,
    figure,
    finite_range,
    group_colour,
    line,
    not_finite_cells,
    picking,
    region,
    spanning,
)
from instnorm_core.wording import number

Span = tuple[float, float]

_SLICE_SIDE = 256  # Pixels: a volume's three slices share one picture.
_FEW, _FEW_HEIGHT = 8, 240  # A group with so few rows is drawn only this many pixels tall.
_VOLUME_HEIGHT = 380  # Pixels, which keep the sliders in view too.
_LARGE_CELLS = 16  # With up to this many along a side, a box around one is easy to find.
_SIGNAL_POINTS = 1_000
_CLOSE_UP = 100  # Values on each side of the picked one, under a signal that is too long to show.
_LABELLED_POINTS = 16
_INK = "#00A878"  # The picked value's mark. Green stands out on the red, white and blue.


def picked_figures(
    case: Case, pick: Pick, geometry: Geometry | None = None, *, shared: bool = True
) -> tuple[list[Figure], str]:
    """The group of `pick` before and after, and what to know to read them.

    Args:
        case: The tensor and its layer.
        pick: The group, and the value to mark.
        geometry: How a volume lies in space, if its file says so.
        shared: Whether before and after have one scale.
    """
    layout, group = case.layout, pick.group(case.layout)
    titles = [f"Group {group_name(layout, group)}, {when}" for when in ("before", "after")]
    slices = planes(layout, pick.value, geometry)
    if layout.dims == 1:
        shown = thumbnails(case, (group,), slices[0], 1, _SIGNAL_POINTS)
        return _signals(case, pick, shown, titles, shared)
    side = _SLICE_SIDE if layout.dims == 3 else PICTURE_SIDE
    cuts = [thumbnails(case, (group,), plane, side, side) for plane in slices]
    pictures = [cut.before[0] for cut in cuts], [cut.after[0] for cut in cuts]
    scales = colour_scales(cuts, shared)
    figures = [_images(*each, slices, pick) for each in zip(titles, pictures, scales, strict=True)]
    said = [
        f"Sides longer than {side} values are averaged down to that."
        * any(c.reduced for c in cuts),
        "Letters are sides of the body: left, anterior, posterior and superior." * scales[0].grey,
        scale_remarks(scales[0], cuts),
    ]
    return figures, " ".join(filter(None, said))


def _images(
    title: str, pictures: list[Array], scale: ColourScale, slices: list[Plane], pick: Pick
) -> Figure:
    """One plane, or three slices at one magnification that line up along their common axes."""
    widths = np.array([plane.across.size * plane.across.spacing for plane in slices])
    heights = widths * [drawn_aspect(plane) for plane in slices]
    lefts, tops = np.zeros((2, len(slices)))
    tallest = _FEW_HEIGHT if max(slices[0].shape) <= _FEW else PICTURE_SIDE
    if len(slices) > 1:
        tallest = _VOLUME_HEIGHT
        gap = max(widths[1:].sum(), heights[:2].sum()) / 15  # Room for a slice's name above it.
        lefts[2], tops[:] = widths[1] + gap / 2, (2 * gap + heights[1:].max(), gap, gap)
    right, bottom = (lefts + widths).max(), (tops + heights).max()
    cells = sum(picture.size for picture in pictures)
    labels = [texts for values in pictures if (texts := value_labels(values, 3)) is not None]
    numbered = len(labels) == len(pictures)
    # Scan viewers blend voxels, and a brain is hard to recognize without that.
    smooth = {"zsmooth": "fast" if scale.grey and not numbered else False}
    traces, shapes, regions, notes = [], [], [], []
    for i, (plane, values) in enumerate(zip(slices, pictures, strict=True)):
        x, y = (lefts[i], lefts[i] + widths[i]), (tops[i], tops[i] + heights[i])
        if cells <= HEATMAP_VALUES and values.shape == plane.shape:
            traces += _heatmap(values, x, y, scale, labels[i] if numbered else None)
        else:
            image = scale.png(values, most=PICTURE_BYTES * values.size // cells + 1_000)
            traces.append(image_trace(image, x, y))
        traces[-1] |= smooth
        shapes += _mark(plane, pick.value, x, y)
        group = range(pick.sample, pick.sample + 1), range(pick.channel, pick.channel + 1)
        regions.append(region(x, y, *group, values=cell_values(plane)))
        notes += _names(plane, x, y)
    meta: Part = {"regions": regions, "quiet": True}
    if numbered:
        # The cells that would fill the figure, if all were as small as the smallest.
        columns = right / min(widths / [plane.across.size for plane in slices])
        rows = bottom / min(heights / [plane.down.size for plane in slices])
        meta["labels"] = cell_labels(columns, rows, np.concatenate(labels, axis=None))
    return picture_figure(
        title,
        traces,
        {"range": (0, right), "visible": False},
        {"range": (bottom, 0), "visible": False},
        key=scale.key(),
        tallest=tallest,
        shapes=shapes,
        annotations=notes,
        meta=meta,
    )


def _heatmap(
    values: Array, x: Span, y: Span, scale: ColourScale, labels: Array | None
) -> list[Part]:
    rows, columns = values.shape
    trace = {"type": "heatmap", "x": np.linspace(*x, columns + 1), "y": np.linspace(*y, rows + 1)}
    trace |= {"z": compact(values), "hovertemplate": "%{z:.7~g}<extra></extra>"}
    if labels is not None:
        trace |= {"text": labels.tolist(), "texttemplate": "%{text}"}
    return [*not_finite_cells(trace, values), trace | scale.colouring() | {"hoverongaps": False}]


def _mark(plane: Plane, value: int, x: Span, y: Span) -> list[Part]:
    """A box around the picked value. Where its cell is too small to find, lines lead to it."""
    row, column = plane.place(value)
    x0, x1 = np.interp([column, column + 1], [0, plane.across.size], x)
    y0, y1 = np.interp([row, row + 1], [0, plane.down.size], y)
    if max(plane.shape) <= _LARGE_CELLS:
        return [box(x0, x1, y0, y1, _INK)]
    across, down = (x0 + x1) / 2, (y0 + y1) / 2
    clear = max(x[1] - x[0], y[1] - y[0]) / 16  # The lines stop short, to hide nothing nearby.
    left, right = np.clip([x0 - clear, x1 + clear], *x)
    top, bottom = np.clip([y0 - clear, y1 + clear], *y)
    path = f"M{x[0]},{down}H{left}M{right},{down}H{x[1]}"
    path += f"M{across},{y[0]}V{top}M{across},{bottom}V{y[1]}"
    lines = {"type": "path", "path": path, "line": {"color": _INK, "width": 1}, "opacity": 0.7}
    return [lines, box(x0, x1, y0, y1, _INK)]


def _names(plane: Plane, x: Span, y: Span) -> list[Part]:
    """A slice's name above it and, for a scan, the sides of the body at its left and its top."""
    names = []
    if plane.name:
        names = [{"text": plane.name, "x": x[0], "xanchor": "left", "y": y[0], "yanchor": "bottom"}]
    if plane.across.ends:
        ink = {"font": {"size": 11, "color": "white"}, "bgcolor": "rgba(0,0,0,0.6)"}
        names += [
            ink | {"text": plane.across.ends[0], "x": x[0], "xanchor": "left", "y": sum(y) / 2},
            ink | {"text": plane.down.ends[0], "x": sum(x) / 2, "y": y[0], "yanchor": "top"},
        ]
    return [name | {"showarrow": False} for name in names]


def _signals(
    case: Case, pick: Pick, shown: Thumbnails, titles: list[str], shared: bool
) -> tuple[list[Figure], str]:
    """Every point is a real value in its own place, so a click picks what the tooltip shows."""
    group, length = shown.groups[0], case.layout.group_size
    whole = np.union1d(shown.places, [pick.value])
    start = max(0, min(pick.value - _CLOSE_UP, length - 2 * _CLOSE_UP - 1))
    views = {"": (whole, (0.0, 1.0))}  # By the suffix of their axes: places, and shares of height.
    if shown.reduced:
        close_up = np.arange(start, start + 2 * _CLOSE_UP + 1)
        views = {"": (whole, (0.48, 1)), "2": (close_up, (0, 0.36))}
    sides = [
        [as_floats(case.rows(tensor)[group, places]) for places, _ in views.values()]
        for tensor in (case.x, case.y)
    ]

    def signal(title: str, curves: list[Array]) -> Figure:
        traces, axes = [], {}
        steps = {"dtick": 1} if length <= _LABELLED_POINTS else {"tickformat": ",d", "nticks": 6}
        for i, (name, (places, domain)) in enumerate(views.items()):
            low, high = finite_range(np.array([side[i] for side in sides]) if shared else curves[i])
            room = (high / 2 - low / 2) / 4 or 1
            on = {"xaxis": f"x{name}", "yaxis": f"y{name}"}
            traces += [trace | on for trace in _curve(places, curves[i], pick, group, low, high)]
            limits = spanning(*np.nan_to_num([low - room, high + room]))
            axes[f"yaxis{name}"] = axis(domain=domain, **limits)
            axes[f"xaxis{name}"] = axis(anchor=f"y{name}", showgrid=False, zeroline=False, **steps)
        height, margin = 100 + 140 * len(views), MARGIN | {"b": 26}
        return figure(title, traces, height=height, margin=margin, hoverdistance=-1, **axes)

    said = f"{shown.omission} Below are all the values around the picked one." * shown.reduced
    return [signal(*each) for each in zip(titles, sides, strict=True)], said


def _curve(
    places: Array, values: Array, pick: Pick, group: int, low: float, high: float
) -> list[Part]:
    finite = np.isfinite(values)
    look: Part = {"hoverinfo": "all", "hovertemplate": "[%{x:d}] %{y:.7~g}<extra></extra>"}
    look |= picking(pick.sample, pick.channel, places)
    if len(places) <= _LABELLED_POINTS:
        look |= {"mode": "lines+markers+text", "textposition": "top center", "cliponaxis": False}
        look |= {"text": [number(value, 4) for value in values], "marker": {"size": 11}}
    x, y = places.astype(np.int32), compact(np.where(finite, values, np.nan))
    heights = np.where(finite, values, low / 2 + high / 2)
    ring = {"symbol": "circle-open", "size": 16, "color": WARNING, "line": {"width": 2.5}}
    picked = places == pick.value
    return [
        line(x, y, group_colour(group), 1.5, **look),
        *not_finite_marks(x[~finite], heights[~finite]),
        line(x[picked], heights[picked], WARNING, mode="markers", marker=ring, cliponaxis=False),
    ]

"""The sheet: a thumbnail of every group, wrapped to fill its space, before and after."""

from dataclasses import dataclass

import numpy as np

from instnorm_core.data.files import Geometry
from instnorm_core.features.groups.order import SORTS, order, sort_keys
from instnorm_core.features.groups.pictures import (
    PICTURE_SIDE,
    colour_scales,
    drawn_aspect,
    not_finite_marks,
    picture_figure,
    scale_remarks,
)
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.planes import planes
from instnorm_core.measure.thumbnails import Thumbnails, thumbnail_plane, thumbnails
from instnorm_core.measure.window import WINDOW_GROUPS, Pick, group_name
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.pictures import FIRST_COLOUR, SPOILED, ColourScale, image_trace, png
from instnorm_core.plotting.sheet import (
    GUTTER,
    HEATMAP_VALUES,
    arranged,
    box,
    sheet_heatmap,
    value_labels,
)
from instnorm_core.plotting.style import (
    GRID,
    OURS,
    Figure,
    Part,
    cell_labels,
    cell_values,
    compact,
    finite_range,
    group_colour,
    labelled_axis,
    line,
    picking,
    region,
)
from instnorm_core.wording import number, span

PAGE_GROUPS = 256  # A page holds at least this many, and then fills its last row.
# How much smaller thumbnails may be for the sake of a row for each sample, and of rows that no
# sample starts in the middle of.
_BY_SAMPLE, _TIDY = 1.6, 1.15
_SHEET_HEIGHT = 360  # Pixels, which fit on a laptop even under the banner of the tour.
_SIGNAL_ASPECT = 0.6  # A signal has no proportions of its own.
_CURVE_VALUES = 1_500  # Up to here signals are curves with tooltips. Beyond, an image is lighter.
_CURVE_TOP, _CURVE_HEIGHT = 0.24, 0.64  # Shares of a frame, which leave room for numbers above.
_ROW_LABELS = 16
_BACKDROP = "#8A94A326"


@dataclass(frozen=True)
class Sheet:
    """The page that holds the picked group. Pages are fixed, so a pick within one moves nothing."""

    thumbnails: Thumbnails
    sort: str
    order: Array  # Of all groups, on every page.
    keys: Array  # What the page's groups are sorted by.
    tooltips: list[str]
    start: int
    rows: int
    columns: int
    aspect: float  # Of one thumbnail.

    @property
    def page_size(self) -> int:
        return self.rows * self.columns

    @property
    def omission(self) -> str:
        shown, total = len(self.keys), len(self.order)
        said = [
            f"Showing groups {self.start + 1:,} to {self.start + shown:,} of {total:,}."
            * (shown < total),
            "The error is the largest against torch, in rounding units." * (self.sort == "error"),
            self.thumbnails.omission,
        ]
        return " ".join(filter(None, said))


def sheet(case: Case, pick: Pick, sort: str = "index", geometry: Geometry | None = None) -> Sheet:
    """The page of `case`'s groups that holds `pick`, sorted by one of the `SORTS`.

    A volume's thumbnail is its slice through the picked value, upright if it has a `geometry`.
    """
    layout, ordered = case.layout, order(case, sort)
    plane = thumbnail_plane(planes(layout, pick.value, geometry), layout)
    aspect = _SIGNAL_ASPECT if layout.dims == 1 else drawn_aspect(plane)
    rows, columns = _wrap(layout, aspect)
    place = int((ordered == pick.group(layout)).argmax())
    start = place - place % (rows * columns)
    groups = ordered[start : start + rows * columns]
    height, width = _pixels(rows, columns, aspect)
    width *= 2 if layout.dims == 1 else 1  # A minimum and a maximum in each column of pixels.
    tooltips = [
        f"{group_name(layout, group)}<br>mean {number(mean, 5)}, σ {number(var**0.5, 4)}"
        for group, mean, var in zip(groups, *(part[groups] for part in case.stats), strict=True)
    ]
    shown = thumbnails(case, tuple(groups.tolist()), plane, height, width)
    keys = sort_keys(case, sort)[groups]
    return Sheet(shown, sort, ordered, keys, tooltips, start, rows, columns, aspect)


def sheet_figures(sheet: Sheet, *, shared: bool = True) -> tuple[list[Figure], str]:
    """`sheet` before and after, on one scale if `shared`, and what to know to read them."""
    shown = sheet.thumbnails
    pictures = {"Before: x": shown.before, "After: y": shown.after}
    if shown.layout.dims == 1:
        both = np.array([shown.before, shown.after])
        ranges = [finite_range(both if shared else values) for values in pictures.values()]
        figures = [
            _signals(sheet, title, values, *limits)
            for (title, values), limits in zip(pictures.items(), ranges, strict=True)
        ]
        return figures, sheet.omission
    scales = colour_scales([shown], shared)
    figures = [
        _images(sheet, title, values, scale)
        for (title, values), scale in zip(pictures.items(), scales, strict=True)
    ]
    return figures, f"{sheet.omission} {scale_remarks(scales[0], [shown])}".strip()


def _wrap(layout: Layout, aspect: float) -> tuple[int, int]:
    """The rows and columns that give the largest thumbnails, with a liking for tidy rows."""
    groups = min(layout.groups, PAGE_GROUPS)

    def merit(columns: int) -> float:
        size = min(1 / columns, 1 / (-(-groups // columns) * aspect))
        if columns == layout.channels and groups <= WINDOW_GROUPS:
            return _BY_SAMPLE * size
        tidy = layout.channels % columns == 0 or columns % layout.channels == 0
        return _TIDY * size if tidy else size

    columns = max(range(groups, 0, -1), key=merit)
    return -(-groups // columns), columns


def _pixels(rows: int, columns: int, aspect: float) -> tuple[int, int]:
    """The height and the width of a thumbnail on a laptop's screen."""
    width = PICTURE_SIDE * (1 - 2 * GUTTER) / max(columns, rows * aspect)
    return max(1, round(width * aspect)), max(1, round(width))


def _images(sheet: Sheet, title: str, values: Array, scale: ColourScale) -> Figure:
    if not sheet.thumbnails.reduced and values.size <= HEATMAP_VALUES:
        labels = value_labels(values, 2)
        traces = sheet_heatmap(values, range(sheet.columns), 0, scale.colouring(), labels)
        return _figure(sheet, title, traces, scale.key(), labels)
    for axis, pixels in enumerate(_pixels(sheet.rows, sheet.columns, sheet.aspect), 1):
        values = values.repeat(pixels // values.shape[axis], axis)  # Leaves the gutters thin.
    gap = _gap(values)
    drawn = arranged(np.ones(values.shape, bool), sheet.columns, False, gap)
    image = scale.png(arranged(values, sheet.columns, np.nan, gap), drawn)
    return _figure(sheet, title, _image_traces(sheet, image), scale.key())


def _signals(sheet: Sheet, title: str, values: Array, low: float, high: float) -> Figure:
    key = f"Every frame spans {span(low, high)}."
    with np.errstate(all="ignore"):
        depths = 1 - (values[:, 0] / 2 - low / 2) / (high / 2 - low / 2)
        zero = 1 + low / 2 / (high / 2 - low / 2) if low < 0 < high else np.nan
    depths = np.where(np.isfinite(values[:, 0]), np.nan_to_num(depths, nan=0.5), np.nan)
    if len(values) > WINDOW_GROUPS or values.size > _CURVE_VALUES or sheet.thumbnails.reduced:
        return _figure(sheet, title, _image_traces(sheet, _envelopes(sheet, depths)), key)
    labels, length = value_labels(values, 2), values.shape[2]
    across = GUTTER + (1 - 2 * GUTTER) * (np.arange(length) + 0.5) / length
    levels = np.repeat(np.arange(sheet.rows) + _CURVE_TOP + _CURVE_HEIGHT * zero, 3)
    traces = [line(np.tile([0, sheet.columns, np.nan], sheet.rows), levels, GRID)]
    for i, group in enumerate(sheet.thumbnails.groups):
        row, column = divmod(i, sheet.columns)
        x, y = column + across, row + _CURVE_TOP + _CURVE_HEIGHT * np.nan_to_num(depths[i], nan=0.5)
        look: Part = {"hovertext": [number(v, 7) for v in values[i, 0]], "hoverinfo": "text"}
        look |= picking(*divmod(group, sheet.thumbnails.layout.channels), np.arange(length))
        if labels is not None:
            look |= {"text": labels[i, 0].tolist(), "texttemplate": "%{text}"}
            look |= {"mode": "lines+markers+text", "textposition": "top center"}
        curve = np.where(np.isnan(depths[i]), np.nan, y)
        traces.append(line(compact(x), compact(curve), group_colour(group), 1.5, **look))
        traces += not_finite_marks(x[np.isnan(curve)], y[np.isnan(curve)])
    return _figure(sheet, title, traces, key, labels)


def _envelopes(sheet: Sheet, depths: Array) -> bytes:
    """Signals as an image, given their values' depths from 0 at the top to 1 at the bottom."""
    # At twice the size on the screen, the browser smooths the lines.
    height, width = (2 * side for side in _pixels(sheet.rows, sheet.columns, sheet.aspect))
    length = depths.shape[1]
    # A column spans the line from the column before it, through every point in between.
    borders = np.linspace(0, length - 1, width + 1)
    places = np.union1d(borders, np.arange(length))
    below, above, share = places.astype(int), np.ceil(places).astype(int), places % 1
    path = (depths[:, below] * (1 - share) + depths[:, above] * share) * (height - 3) + 1
    edges = np.searchsorted(places, borders)
    top, bottom = (
        extreme(extreme.reduceat(path, edges[:-1], axis=1), path[:, edges[1:]])[:, None]
        for extreme in (np.minimum, np.maximum)
    )
    y = np.arange(height)[:, None]
    pixels = ((top - 1 <= y) & (y <= bottom + 1)) + np.uint8(FIRST_COLOUR)
    pixels = np.where(np.isnan(top), np.uint8(SPOILED), pixels)
    return png(arranged(pixels, sheet.columns, 0, _gap(pixels)), [_BACKDROP, OURS])


def _gap(cells: Array) -> tuple[int, int]:
    """The gutters between thumbnails, in pixels of an image."""
    down, across = (max(1, round(n * 2 * GUTTER / (1 - 2 * GUTTER))) for n in cells.shape[1:])
    return down, across


def _image_traces(sheet: Sheet, image: bytes) -> list[Part]:
    """The image, under an invisible heatmap that gives each thumbnail a tooltip."""
    texts = arranged(np.array(sheet.tooltips)[:, None, None], sheet.columns, "", (0, 0))
    tooltips = {
        "type": "heatmap",
        **{"x": np.arange(sheet.columns + 1), "y": np.arange(len(texts) + 1)},
        **{"z": np.where(texts == "", np.nan, 0).astype(np.float32), "text": texts.tolist()},
        **{"opacity": 0, "showscale": False, "hoverinfo": "text", "hoverongaps": False},
    }
    picture = image_trace(image, (GUTTER, sheet.columns + GUTTER), (GUTTER, len(texts) + GUTTER))
    return [picture | {"zsmooth": "fast" if sheet.thumbnails.reduced else False}, tooltips]


def _figure(
    sheet: Sheet, title: str, traces: list[Part], key: str, labels: Array | None = None
) -> Figure:
    shown, rows, columns = sheet.thumbnails, sheet.rows, sheet.columns
    layout = shown.layout
    cells = region(
        (0, columns),
        (0, rows),
        range(rows),
        range(columns),
        groups=[divmod(group, layout.channels) for group in shown.groups],
        values=cell_values(shown.plane, GUTTER),
    )
    meta: Part = {"regions": [cells]}
    if labels is not None:
        _, height, width = labels.shape
        meta["labels"] = cell_labels(columns * width, rows * height, labels.flat)
    shapes = []
    if layout.groups <= WINDOW_GROUPS and traces[0]["type"] != "image":
        for i, group in enumerate(shown.groups):
            y, x = (start + GUTTER for start in divmod(i, columns))
            shapes.append(box(x, x + 1 - 2 * GUTTER, y, y + 1 - 2 * GUTTER, group_colour(group)))
    by_channel = sheet.sort == "index" and columns == layout.channels
    firsts = range(0, len(shown.groups), columns)[:: -(-rows // _ROW_LABELS)]
    names = [_row_name(sheet, first, by_channel) for first in firsts]
    channels = range(columns if by_channel else 0)[:: -(-columns // 8)]
    ticks: Part = {"tickfont": {"size": 11}, "ticklabelstandoff": 3, "tickangle": 0}
    return picture_figure(
        title,
        traces,
        labelled_axis(
            [c + 0.5 for c in channels], [f"c={c}" for c in channels], range=(0, columns), **ticks
        ),
        labelled_axis([i // columns + 0.5 for i in firsts], names, range=(rows, 0), **ticks),
        key=key,
        tallest=_SHEET_HEIGHT,
        stretch=sheet.aspect,
        left=10 + 6 * max(map(len, names)),
        shapes=shapes,
        meta=meta,
    )


def _row_name(sheet: Sheet, first: int, by_channel: bool) -> str:
    """A row is named after its first group."""
    layout, group = sheet.thumbnails.layout, sheet.thumbnails.groups[first]
    if sheet.sort != "index":
        return f"{SORTS[sheet.sort].replace('mean', 'μ')} {number(sheet.keys[first])}"
    sample, channel = divmod(group, layout.channels)
    if by_channel:
        return f"n={sample}" if layout.batched else ""
    return group_name(layout, group) if layout.samples > 1 else f"c={channel}"

"""Thumbnails side by side. Each fills a unit square of the figure, less a gutter."""

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.plotting.style import Part, compact, finite_range, not_finite_cells
from instnorm_core.wording import digits_for, number

GUTTER = 0.04
HEATMAP_VALUES = 4_096  # Up to here each value is sent, for a tooltip. Beyond, an image is lighter.
LABELLED_VALUES = 600  # More numbers than this never fit into their cells.


def arranged(cells: Array, columns: int, blank: object, gap: tuple[int, int] = (1, 1)) -> Array:
    """Pictures of shape (groups, height, width), wrapped into `columns`, as one matrix.

    Each has a `gap` of (rows, columns) filled with `blank` below it and to its right.
    """
    groups, height, width = cells.shape
    rows = -(-groups // columns)
    padded = np.full((rows * columns, height + gap[0], width + gap[1]), blank, cells.dtype)
    padded[:groups, :height, :width] = cells
    blocks = padded.reshape(rows, columns, *padded.shape[1:])
    return blocks.swapaxes(1, 2).reshape(rows * (height + gap[0]), -1)


def sheet_heatmap(
    values: Array, columns: range, top: int, look: Part, labels: Array | None = None
) -> list[Part]:
    """The traces that draw thumbnails as a heatmap, in which empty cells make the gutters.

    Args:
        values: The thumbnails, as (groups, height, width).
        columns: The x at which each column starts.
        top: The y at which the first row starts.
        look: The heatmap's colour scale and other options.
        labels: A text for each value.
    """
    groups, height, width = values.shape

    def edges(starts: range, cells: int) -> Array:
        return np.add.outer(starts, np.linspace(GUTTER, 1 - GUTTER, cells + 1)).ravel()

    def sheet(cells: Array, blank: object) -> Array:
        return arranged(cells, len(columns), blank)[:-1, :-1]

    trace = {
        "type": "heatmap",
        "x": edges(columns, width),
        "y": edges(range(top, top - (-groups // len(columns))), height),
        "z": sheet(compact(values), np.nan),
        "hoverongaps": False,
        "hovertemplate": "%{z:.7~g}<extra></extra>",
    }
    if labels is not None:
        trace |= {"text": sheet(labels, "").tolist(), "texttemplate": "%{text}"}
    return [*not_finite_cells(trace, sheet(values, 0)), trace | look]


def value_labels(values: Array, digits: int) -> Array | None:
    """`values` as text with `digits` digits of their range, if there are few enough to read."""
    if values.size > LABELLED_VALUES:
        return None
    low, high = finite_range(values)
    size = max(-low, high)
    digits = digits_for(size, high - low, digits)
    if 0.1 <= size < 1e6:
        decimals = max(digits - 1 - int(np.floor(np.log10(size))), int(size < 100))
        texts = [f"{v:z.{decimals}f}" if np.isfinite(v) else number(v) for v in values.flat]
    else:
        texts = [number(v, digits) for v in values.flat]
    return np.array(texts).reshape(values.shape)


def box(x0: float, x1: float, y0: float, y1: float, colour: str) -> Part:
    """A frame from (x0, y0) to (x1, y1)."""
    corners = {"x0": x0, "x1": x1, "y0": y0, "y1": y1}
    return {"type": "rect", **corners, "line": {"color": colour, "width": 3}}

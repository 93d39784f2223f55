import base64
import io

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from PIL import Image, ImageColor

from instnorm_core.data.files import Geometry
from instnorm_core.features.groups.formula import worked_value
from instnorm_core.features.groups.order import SORTS, landmarks, next_after, order
from instnorm_core.features.groups.picked import picked_figures
from instnorm_core.features.groups.sheet import sheet, sheet_figures
from instnorm_core.features.groups.statistics import overview, spoilage
from instnorm_core.measure.maps import MAP_CELLS, GroupMap
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import layout_of
from instnorm_core.norm.normalization import Stats
from instnorm_core.plotting.style import NOT_FINITE, OURS
from tests.support import floats, normal


def pixels(figure):
    [source] = (trace["source"] for trace in figure["data"] if trace["type"] == "image")
    return np.array(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))).convert("RGBA"))


def coloured(figure, colour):
    return (pixels(figure) == ImageColor.getcolor(colour, "RGBA")).all(axis=2)


@pytest.mark.parametrize("shape", [(1, 100, 2), (100, 1, 2), (13, 17, 2)])
def test_every_group_has_a_window_that_holds_it(shape):
    layout = layout_of(shape)
    for n, c in np.ndindex(shape[:2]):
        groups = Window.around(layout, Pick(n, c)).groups
        assert n * shape[1] + c in groups
        assert len(groups) <= 24
        assert max(groups) < layout.groups
        assert Window.around(layout, Pick(*divmod(groups[0], shape[1]))).groups == groups


@pytest.mark.parametrize("sort", SORTS)
def test_pages_cover_every_group_once_and_hold_still(sort):
    case = Case.of(normal(7, 100, 3, 5))
    seen = []
    while len(seen) < 700:
        page = sheet(case, Pick(*divmod(order(case, sort)[len(seen)], 100)), sort)
        groups = page.thumbnails.groups
        assert len(groups) >= min(256, 700 - len(seen))
        assert sheet(case, Pick(*divmod(groups[-1], 100), 9), sort).thumbnails.groups == groups
        assert f"Showing groups {len(seen) + 1} to" in page.omission
        seen += groups
    assert sorted(seen) == list(range(700))
    rows = floats(case.rows(case.x))
    if sort in ("mean", "std"):
        assert (np.diff(getattr(rows, sort)(axis=1)[seen]) >= 0).all()


def test_sorting_by_error_ends_with_the_group_where_torch_is_furthest_off():
    case = Case.of(normal(1, 5, 40))
    case.torch_y[0, 2, 7] += 1
    assert order(case, "error")[-1] == 2


@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((2, 3, 4, 4), (2, 3)),
        ((1, 64, 8, 8), (8, 8)),
        ((1, 64, 4, 16), (16, 4)),
        ((64, 4, 8, 8), (16, 16)),
    ],
)
def test_the_sheet_wraps_to_fill_its_space_in_true_proportions(shape, grid):
    page = sheet(Case.of(normal(*shape)), Pick())
    assert (page.rows, page.columns) == grid
    assert sheet_figures(page)[0][0]["layout"]["yaxis"]["scaleratio"] == shape[2] / shape[3]


def test_landmarks_tell_constant_from_nearly_constant_and_from_spoiled():
    x = normal(1, 6, 50) * torch.tensor([1, 0, 1e-4, 9, 0, 1])[:, None]
    x[0, 5, 3] = np.inf
    found = {name: list(groups) for name, groups in landmarks(Case.of(x), "index").items()}
    assert found == {"Smallest σ": [1], "Largest σ": [3], "2 constant": [1, 4], "1 NaN or ∞": [5]}
    assert [next_after(np.array([1, 4]), group) for group in (0, 1, 4)] == [1, 4, 1]


def test_nan_and_infinity_are_counted_and_coloured():
    x = normal(1, 30, 200, 200)
    x[0, 0, 77, 13], x[0, 9, 5, 5] = np.nan, -np.inf
    case = Case.of(x)
    assert spoilage(case) == (
        "The input has 1 NaN value and 1 infinite value. "
        "The output has 80,000 NaN values, in 2 groups. Magenta marks them."
    )
    (before, _), _ = sheet_figures(sheet(case, Pick()))
    assert coloured(before, NOT_FINITE).sum() == 2
    overflowing = Case.of(torch.tensor([[[0, 0, 0, 9]]]).half(), weight=[6e4])
    assert "The output has 1 infinite value" in spoilage(overflowing)


def test_a_spike_shows_in_its_thumbnail_and_can_be_picked():
    x = normal(1, 1, 200_001)
    x[0, 0, 150_001] = 50
    case = Case.of(x)
    ink = coloured(sheet_figures(sheet(case, Pick()))[0][0], OURS)
    assert np.flatnonzero(ink[0]).mean() / ink.shape[1] == pytest.approx(0.75 * 0.92, abs=0.01)
    curve = picked_figures(case, Pick(value=123))[0][0]["data"][0]
    assert curve["customdata"][curve["y"].argmax()].tolist() == [0, 0, 150_001]
    assert 123 in curve["x"]
    assert (curve["y"] == x[0, 0].numpy()[curve["customdata"][:, 2]]).all()


@pytest.mark.parametrize("geometry", [None, Geometry("ASL", (1.0, 2.0, 0.5))])
def test_the_box_is_on_the_picked_value_in_every_slice(geometry):
    case = Case.of(normal(1, 1, 5, 2, 3))
    for value in range(30):
        before = picked_figures(case, Pick(value=value), geometry)[0][0]
        for trace, box in zip(before["data"], before["layout"]["shapes"], strict=True):
            row, column = (
                np.searchsorted(trace[a], (box[a + "0"] + box[a + "1"]) / 2) for a in "yx"
            )
            assert trace["z"][row - 1, column - 1] == case.x.flatten()[value]


def test_before_and_after_share_a_scale_unless_asked():
    case = Case.of(normal(1, 1, 6, 6) + 5)
    shared, own = (
        [
            (f["data"][0]["zmin"], f["data"][0]["zmax"])
            for f in picked_figures(case, Pick(), shared=s)[0]
        ]
        for s in (True, False)
    )
    assert shared == [(case.y.min(), case.x.max())] * 2
    assert own == [(case.x.min(), case.x.max()), (case.y.min(), case.y.max())]


def test_a_map_of_many_groups_keeps_their_extremes():
    layout, values = layout_of((130, 1000, 2)), 1 + floats(normal(130_000)) / 10
    values[[-1, 5, 70_000]] = 9, 0, np.nan
    extreme, worst = (GroupMap.of(layout, values, worst=worst) for worst in (False, True))
    assert extreme.cells.size <= MAP_CELLS
    assert (worst.cells[-1, -1], extreme.cells[-1, -1], extreme.cells[0, 0]) == (9, 9, 0)
    assert worst.cells[0, 0] > 1
    assert np.isnan(extreme.cells).sum() == np.isnan(worst.cells).sum() == 1
    np.testing.assert_array_equal(values[extreme.groups], extreme.cells)
    assert extreme.omission == "Each cell shows the most extreme of 5 × 13 groups."


def test_the_overview_counts_spoiled_groups():
    case = Case.of(np.array([[[0, 2], [1, 7], [np.inf, 0]]]))
    assert overview(case).sentence == (
        "Means run from 1 to 4, and standard deviations from 1 to 3. "
        "A NaN or an infinity spoils 1 group, in magenta."
    )


def test_the_worked_formula_keeps_the_digits_that_matter():
    case = Case.of(np.float32([[40000, 40001, 40002, 40003]]), batched=False, weight=[2], bias=[-1])
    worked = worked_value(case, Pick(value=3))
    assert worked.index == (0, 3)
    assert worked.latex.endswith(
        r"2 \cdot \frac{40003 - 40001.5}{\sqrt{1.25 + 1 \times 10^{-5}}} + (-1) = 1.6833"
    )


@pytest.mark.parametrize(
    "shape",
    [
        (2, 40, 1),
        (1, 2, 1, 1),
        (1, 3, 1, 9000),
        (2, 1, 9000, 2),
        (1, 30, 1, 1, 700),
        (3, 3, 600, 1, 2),
    ],
)
def test_groups_of_any_proportions_are_drawn(shape):
    running = Stats(np.zeros(shape[1]), np.ones(shape[1]))  # These allow groups of one value.
    case = Case.of(normal(*shape), running=running)
    last = Pick(shape[0] - 1, shape[1] - 1, case.layout.group_size - 1)
    for figures, _ in (sheet_figures(sheet(case, last, "std")), picked_figures(case, last)):
        assert all(go.Figure(figure).data for figure in figures)

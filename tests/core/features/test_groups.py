import numpy as np
import pytest

from instnorm_core.features.groups.formula import worked_value
from instnorm_core.features.groups.statistics import overview
from instnorm_core.measure.maps import MAP_CELLS, GroupMap
from instnorm_core.measure.thumbnails import thumbnails
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import layout_of
from instnorm_core.plotting.sheet import GRID_VALUES, sheet_figures, value_at
from tests.support import normal


@pytest.mark.parametrize("shape", [(1, 100, 2), (100, 1, 2), (13, 17, 2)])
def test_every_group_has_a_window_that_holds_it(shape):
    layout = layout_of(shape)
    for n, c in np.ndindex(shape[:2]):
        groups = Window.around(layout, Pick(n, c)).groups
        assert n * shape[1] + c in groups
        assert len(groups) <= 24
        assert max(groups) < layout.groups


@pytest.mark.parametrize(
    "shape", [(2, 3, 4, 4), (2, 3, 300, 70), (1, 2, 9, 40, 40), (5, 9, 2, 5000)]
)
def test_a_click_on_a_cell_finds_the_value_drawn_there(shape):
    case = Case.of(normal(*shape))
    grid = thumbnails(case, Window.around(case.layout, Pick()), GRID_VALUES)
    assert grid.before.size <= GRID_VALUES
    trace = sheet_figures(grid)[0]["data"][0]
    drawn = np.argwhere(~np.isnan(trace["z"]))
    for row, column in np.random.default_rng(0).choice(drawn, 50):
        c, across = divmod(trace["x"][column : column + 2].mean(), 1)
        n, down = divmod(trace["y"][row : row + 2].mean(), 1)
        pick = Pick(int(n), int(c), value_at(grid, across, down))
        assert case.x[pick.index(case.layout)] == trace["z"][row, column]


def test_a_map_of_many_groups_pools_all_of_them():
    layout, values = layout_of((130, 1000, 2)), np.ones(130_000)
    values[-1] = 9
    average, worst = (GroupMap.of(layout, values, worst=worst) for worst in (False, True))
    assert average.cells.size <= MAP_CELLS
    assert (worst.cells[-1, -1], average.cells[-1, -1], average.cells[0, 0]) == (9, 2, 1)
    assert average.omission == "Each cell shows the average of 3 × 16 groups."


def test_the_overview_counts_spoiled_groups():
    case = Case.of(np.array([[[0, 2], [1, 7], [np.inf, 0]]]))
    assert overview(case).sentence == (
        "Means run from 1 to 4, and standard deviations from 1 to 3. "
        "A NaN or an infinity spoils 1 group, left blank."
    )


def test_the_worked_formula_keeps_the_digits_that_matter():
    case = Case.of(np.float32([[40000, 40001, 40002, 40003]]), batched=False, weight=[2], bias=[-1])
    worked = worked_value(case, Pick(value=3))
    assert worked.index == (0, 3)
    assert worked.latex.endswith(
        r"2 \cdot \frac{40003 - 40001.5}{\sqrt{1.25 + 1 \times 10^{-5}}} + (-1) = 1.6833"
    )

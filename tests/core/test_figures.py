"""Figures are plain dictionaries, so plotly's own validation runs here instead."""

import json

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from instnorm_core.analysis import distributions, groups
from instnorm_core.analysis.agreement import agreement, error_map
from instnorm_core.analysis.sweep import sweep
from instnorm_core.case import Case
from instnorm_core.figures.distributions import (
    collapse_chart,
    eps_chart,
    pooled_histogram,
    ridgelines,
)
from instnorm_core.figures.errors import error_histogram, sweep_chart
from instnorm_core.figures.maps import group_map
from instnorm_core.figures.style import OURS, compact, to_json
from instnorm_core.figures.tiles import GRID_VALUES, tile_figures
from tests.support import normal

DATA = {
    "ordinary": lambda x: x,
    "zeros": torch.zeros_like,
    "all NaN": lambda x: x * np.nan,
    "some infinite": lambda x: x.where(x < 2, np.inf),
    "offset": lambda x: x.double() + 1e12,
    "huge": lambda x: x.double() * 4e307,
    "tiny": lambda x: x.double() * 1e-320,
    "huge float32": lambda x: x * 8e37,
}


@pytest.mark.parametrize("shape", [(1, 1, 2), (2, 3, 4, 4), (9, 70, 3, 5, 6)])
@pytest.mark.parametrize("data", DATA)
def test_every_figure_is_valid_plotly_and_strict_json(shape, data):
    case = Case(DATA[data](normal(*shape)))
    window = groups.Window.around(case.layout, groups.Pick())
    figures = [
        *tile_figures(groups.tiles(case, window, GRID_VALUES), groups.Pick()),
        group_map("Mean", groups.overview(case).mean),
        group_map("Std", groups.overview(case).std),
        group_map("Error", error_map(case), from_zero=True),
        *(
            ridgelines("R", distributions.ridges(case, window, stage), "x")
            for stage in ("raw", "affine")
        ),
        *(
            pooled_histogram("P", distributions.pooled(case, stage), "x", OURS)
            for stage in distributions.STAGES
        ),
        collapse_chart(distributions.collapse(case, window, "scaled"), case.layout),
        eps_chart(distributions.eps_effect(case, window), case.layout),
        error_histogram(agreement(case)),
        sweep_chart(sweep(case, "scale")),
    ]
    for figure in figures:
        assert go.Figure(figure).data
        json.loads(to_json(figure), parse_constant=pytest.fail)


def test_float32_is_sent_only_where_it_hides_nothing():
    assert compact(np.array([0.1, 7])).dtype == np.float32
    assert compact(np.array([1e9, 1e9 + 1])).dtype == np.float64

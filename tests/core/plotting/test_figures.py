"""Figures are plain dictionaries, so plotly's own validation runs here instead."""

import json

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from instnorm_core.data.files import Geometry
from instnorm_core.features.distributions import stages as distributions
from instnorm_core.features.distributions.figures import (
    collapse_chart,
    eps_chart,
    pooled_histogram,
    ridgeline_pair,
)
from instnorm_core.features.groups.picked import picked_figures
from instnorm_core.features.groups.sheet import sheet, sheet_figures
from instnorm_core.features.groups.statistics import overview
from instnorm_core.features.match.agreement import agreement
from instnorm_core.features.match.figures import sweep_chart
from instnorm_core.features.match.sweep import sweep
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.plotting.maps import group_map
from instnorm_core.plotting.style import OURS, compact, to_json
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


@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (2, 3, 4, 4), (9, 70, 3, 5, 6), (1, 2, 3000), (1, 2, 420, 30)]
)
@pytest.mark.parametrize("data", DATA)
def test_every_figure_is_valid_plotly_and_strict_json(shape, data):
    case = Case.of(DATA[data](normal(*shape)))
    window = Window.around(case.layout, Pick())
    scan = Geometry("LAS"[: case.layout.dims], (1.0, 2.0, 3.0)[: case.layout.dims])
    figures = [
        *sheet_figures(sheet(case, Pick(), "std"))[0],
        *sheet_figures(sheet(case, Pick()), shared=False)[0],
        *picked_figures(case, Pick())[0],
        *picked_figures(case, Pick(), scan, shared=False)[0],
        *picked_figures(case, Pick(), scan)[0],
        group_map("Mean", overview(case).mean),
        group_map("Std", overview(case).std),
        group_map("Error", agreement(case).error_map, from_zero=True),
        *ridgeline_pair(
            {s: distributions.ridges(case, window, s) for s in ("raw", "affine")}, "affine"
        ),
        *(
            pooled_histogram("P", distributions.pooled(case, stage), "x", OURS)
            for stage in distributions.STAGES
        ),
        collapse_chart(distributions.collapse(case, window, "scaled"), case.layout),
        eps_chart(distributions.eps_effect(case, window), case.layout),
        *agreement(case).figures(),
        sweep_chart(sweep(case, "scale")),
    ]
    for figure in figures:
        assert go.Figure(figure).data
        json.loads(to_json(figure), parse_constant=pytest.fail)


def test_float32_is_sent_only_where_it_hides_nothing():
    assert compact(np.array([0.1, 7])).dtype == np.float32
    assert compact(np.array([1e9, 1e9 + 1])).dtype == np.float64

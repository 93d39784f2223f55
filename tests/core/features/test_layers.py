import csv
import gc
import io
import json
import weakref

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from torch import nn

from instnorm_core.features.layers import rows as layers
from instnorm_core.features.layers.figures import error_chart, spread_chart
from instnorm_core.features.layers.rows import layer_row
from instnorm_core.models.capture_file import Call
from instnorm_core.models.demo_network import demo_capture, demo_network
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.normalization import Stats
from instnorm_core.plotting.style import to_json
from tests.support import normal


def row(groups, name="norm", dtype=torch.float32, eps=1e-5, **settings):
    return layer_row(Call(name, torch.tensor(groups, dtype=dtype), Layer(False, eps, **settings)))


def test_a_row_counts_groups():
    result = row([[1, 2], [0, 0], [0, 0.006], [0, 0.007], [np.nan, 1], [np.inf, np.inf]])
    assert (result.eps_groups, result.constant_groups, result.nonfinite_groups) == (2, 1, 2)
    assert (result.std_range, result.largest) == ((0, 0.5), 2)
    assert result.marks[:3] == ("NaN or ∞", "ε dominates", "constant groups")
    assert row([[1, 2], [0, 0]]).marks == ("constant groups",)


@pytest.mark.parametrize(
    ("group", "risk"),
    [
        ([-100, 100], "none"),
        ([-255, 255], "sums"),
        ([-256, 0], "squares"),
        ([-200, 200, 200, 200], "squares"),
        ([0, 70000], "input"),
    ],
)
def test_float16_risk(group, risk):
    result = row([group])
    assert result.overflow == risk
    assert ("float16 overflow" in result.marks) == (risk in ("squares", "input"))


def test_running_statistics_are_judged_only_where_they_apply():
    running = Stats(np.zeros(2), np.array([1e-6, 1e5]))
    result = row([[1], [2]], running=running)
    assert (result.eps_groups, result.constant_groups, result.overflow) == (1, 0, "variance")
    assert not row([[1, 2], [3, 4]], running=running, training=True).marks


def test_the_error_is_torchs_against_float64():
    x = normal(3, 50) + 1e4
    centred = x.double() - x.double().mean(1, keepdim=True)
    exact = centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()
    error = (nn.InstanceNorm1d(3)(x) - exact).abs().max().item()
    result = row(x.tolist())
    assert result.torch_error == pytest.approx(error)
    assert error < 1e-4 or "torch is off" in result.marks


def test_a_row_keeps_no_tensor_alive(monkeypatch):
    outputs, compare = [], layers.agreement

    def watch(case):
        outputs.extend(map(weakref.ref, (case.y, case.torch_y)))
        return compare(case)

    monkeypatch.setattr(layers, "agreement", watch)
    gc.disable()
    try:
        _kept = row([[1, 2]])
        assert [output() for output in outputs] == [None, None]
    finally:
        gc.enable()


def test_names_stay_text_in_the_csv_and_the_charts():
    hostile = ['=HYPERLINK("x")', "\t@a", '<a href="x">a,b\nc</a>']
    rows = [row([[1, 2]], name) for name in hostile]
    records = list(csv.DictReader(io.StringIO(layers.to_csv(rows))))
    assert [r["layer"] for r in records] == ["'" + hostile[0], "'" + hostile[1], hostile[2]]
    assert records[0]["values per group"] == "2"
    assert "<a" not in to_json(spread_chart(rows)) + to_json(error_chart(rows))


@pytest.mark.parametrize("groups", [[0, 0], [np.nan, 1], [-1e300, 1e300], [0, 1e-300], [1, 2]])
@pytest.mark.parametrize("copies", [1, 1000])
def test_the_charts_are_valid_and_small(groups, copies):
    rows = [row([groups], "block." * 99, torch.float64, eps=0)] * copies
    for figure in (spread_chart(rows), error_chart(rows)):
        assert go.Figure(figure).data
        json.loads(text := to_json(figure), parse_constant=pytest.fail)
        assert len(text) < 150_000
    assert layers.extremes(rows)
    assert sum(map(len, layers.table_pages(rows, only_marked=False))) == copies


def test_the_demo_is_deterministic_and_has_layers_worth_marking():
    state = torch.get_rng_state()
    torch.testing.assert_close(demo_network().state_dict(), demo_network().state_dict())
    assert torch.equal(torch.get_rng_state(), state)
    rows = {call.name: layer_row(call) for call in demo_capture().calls}
    assert rows["stem.norm"].marks == ("float16 overflow",)
    assert rows["pruned.norm"].marks == ("constant groups",)
    assert rows["faint.norm"].marks == ("ε dominates",)
    assert (rows["tracked.norm"].mode, rows["down.norm"].marks) == ("eval, running", ())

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

from instnorm_core.measure.exports import csv_file
from instnorm_core.models import survey
from instnorm_core.models.builtin import builtin_capture
from instnorm_core.models.figures import float16_chart, spread_chart
from instnorm_core.models.float16 import FORMS
from instnorm_core.models.run import Call
from instnorm_core.models.survey import layer_row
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
    ("group", "by_hand"),
    [
        ([-100, 100], []),
        ([-2, 2] * 10_000, ["sum(d²)/n"]),
        ([-300, 300], [*FORMS[1:]]),
        ([299, 301], ["mean(x²) − μ²"]),
        ([0, 70000], [*FORMS[1:]]),
        ([np.nan, 1], []),
    ],
)
def test_the_float16_risk_is_that_of_each_form_when_it_is_run(group, by_hand):
    result = row([group])
    assert [form for form in result.failing_forms if form != FORMS[0]] == by_hand
    assert any("float16" in mark for mark in result.marks) == bool(by_hand)


def test_float16_loses_a_small_spread_at_an_offset_with_nothing_overflowing():
    x = 30 + 0.02 * normal(4, 1000)
    exact = nn.functional.instance_norm(x[None].double())
    error = (nn.functional.instance_norm(x[None].half()) - exact).abs().max().item()
    result = row(x.tolist())
    assert result.float16_errors[0] == pytest.approx(error, abs=1e-3)
    assert result.float16_failures == (4, 4, 4, 4)  # The cast of x alone moves it by 0.4 σ.
    assert "float16 fails" in result.marks


def test_with_nothing_to_mark_the_verdict_says_what_was_checked():
    rows = [row([[1, 2]])]
    assert "checked for NaN and ∞, constant groups" in survey.verdict(rows)
    assert survey.float16_sentence(rows).startswith("In float16, the largest error of torch's")


def test_running_statistics_are_judged_only_where_they_apply():
    running = Stats(np.zeros(2), np.array([1e-6, 1e5]))
    result = row([[0], [2000]], running=running)
    assert (result.eps_groups, result.constant_groups, result.float16_failures) == (
        1,
        0,
        (1, 1, 1, 1),
    )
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
    outputs, compare = [], survey.differences

    def watch(case, theirs):
        outputs.extend(map(weakref.ref, (case.y, theirs)))
        return compare(case, theirs)

    monkeypatch.setattr(survey, "differences", watch)
    gc.disable()
    try:
        _kept = row([[1, 2]])
        assert [output() for output in outputs] == [None, None]
    finally:
        gc.enable()


def test_names_stay_text_in_the_csv_and_the_charts():
    hostile = ['=HYPERLINK("x")', "\t@a", '<a href="x">a,b\nc</a>']
    rows = [row([[1, 2]], name) for name in hostile]
    records = list(csv.DictReader(io.StringIO(csv_file(survey.table(rows)))))
    assert [r["layer"] for r in records] == ["'" + hostile[0], "'" + hostile[1], hostile[2]]
    assert records[0]["values per group"] == "2"
    assert "<a" not in to_json(spread_chart(rows)) + to_json(float16_chart(rows))


@pytest.mark.parametrize("groups", [[0, 0], [np.nan, 1], [-1e300, 1e300], [0, 1e-300], [1, 2]])
@pytest.mark.parametrize("copies", [1, 1000])
def test_the_charts_are_valid_and_small(groups, copies):
    rows = [row([groups], "block." * 99, torch.float64, eps=0)] * copies
    for figure in (spread_chart(rows), float16_chart(rows)):
        assert go.Figure(figure).data
        json.loads(text := to_json(figure), parse_constant=pytest.fail)
        assert len(text) < 150_000
    assert survey.spread_sentence(rows)
    assert survey.float16_sentence(rows)
    assert len(survey.text_rows(rows)) == copies


def test_the_built_in_capture_is_the_trained_network_and_draws_no_random_numbers():
    state = torch.get_rng_state()
    table = builtin_capture().table()
    assert torch.equal(torch.get_rng_state(), state)
    assert (len(table), table["layer"][0], table["shape"][0]) == (
        11,
        "stem.norm",
        (1, 16, 320, 480),
    )

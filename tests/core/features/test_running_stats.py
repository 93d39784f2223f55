import json
import re
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest
import torch

from instnorm_core import InstNormError, Stats
from instnorm_core.data.generated import generate
from instnorm_core.features.running_stats import training as training_module
from instnorm_core.features.running_stats.figures import (
    output_figures,
    running_figures,
)
from instnorm_core.features.running_stats.training import MODES, Distance, Schedule, train
from instnorm_core.measure.non_finite import NonFinite
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import layout_of
from instnorm_core.plotting.style import to_json
from tests.support import LAYOUTS, floats, normal


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_the_stream_starts_with_the_tensor_and_the_given_buffers(shape, batched, device):
    layout, x = layout_of(shape, batched), normal(*shape).to(device)
    options = {"affine": True, "track_running_stats": True, "device": device}
    module = getattr(torch.nn, layout.torch_class)(layout.channels, **options).requires_grad_(False)
    ramp = torch.arange(layout.channels) + 2.0
    for values in (module.weight, module.bias, module.running_mean, module.running_var):
        values.copy_(ramp)
    case = Case.of(x, batched=batched, weight=ramp, bias=ramp)
    training = train(case, range(layout.samples), 1, Schedule(batches=1), Stats(ramp, ramp))
    for mode in MODES:
        y = module.train(mode == "train")(x).reshape(layout.samples, layout.channels, -1)
        np.testing.assert_allclose(training.outputs[mode].y, floats(y[:, 1]), atol=1e-5)
    assert training.ours.var == pytest.approx([3, module.running_var[1].item()])


@pytest.mark.parametrize("eps", [0, 1e-5])
def test_under_drift_we_follow_torch_and_lag_behind_the_data(eps, device):
    case = Case.of(normal(4, 2, 8, 8).to(device), eps=eps)
    training = train(case, range(4), 0, Schedule(drift=0.05))
    np.testing.assert_allclose(training.ours, training.torch, atol=1e-4)
    assert 1 < training.ours.mean[-1] < training.groups.mean[-5:].mean()
    assert max(training.from_torch.largest, training.from_batch_norm.largest) < 1e-4
    assert training.between_modes.largest > 0.1
    assert "a mean of 0 and a σ of 1" in training.outputs["train"].summary


def test_the_biased_line_is_the_same_average_of_the_biased_variances():
    training = train(Case.of(normal(3, 1, 4)), range(3), 0, Schedule(batches=7, momentum=0.3))
    expected = [1.0]
    for variances in training.groups.var:
        expected.append(0.7 * expected[-1] + 0.3 * variances.mean())
    assert training.biased_var == pytest.approx(expected)
    assert "σ² × 4/3, which is 33% above" in training.unbiased_sentence


def test_no_momentum_never_updates():
    training = train(Case.of(normal(2, 3, 4) + 5), range(2), 2, Schedule(momentum=None))
    for mean, var in (training.ours, training.torch):
        assert (set(mean), set(var)) == ({0}, {1})
    assert "never updates" in training.sentence


def test_the_statistics_come_from_every_value():
    x = generate("outliers", layout_of((64, 1, 224, 224)), 0)
    training = train(Case.of(x), range(60, 64), 0, Schedule(batches=1, momentum=1))
    expected = x.double().var((2, 3)).mean().item()
    assert (training.ours.var[-1], training.torch.var[-1]) == pytest.approx([expected] * 2, 1e-4)
    assert training.x[:, 0].tolist() == x[60:, 0, 0, 0].tolist()
    assert "4 of 64 samples" in training.drawn_omission
    assert not training.omission


def test_a_huge_channel_gets_fewer_batches_and_says_so(monkeypatch):
    monkeypatch.setattr(training_module, "STREAM_VALUES", 10_000)
    training = train(Case.of(normal(100, 1, 10)), range(4), 0, Schedule(60))
    assert len(training.ours.mean) == 11
    assert "stops after 10 of the 60 batches" in training.omission
    assert training.dots_omission == "Dots show 80 of a batch's 100 samples."


def test_nan_on_one_side_is_named_and_never_a_distance():
    x = torch.full((2, 1, 16), 3.0)
    training = train(Case.of(x, eps=0), range(2), 0, Schedule(batches=1, momentum=1))
    assert "Our train output is at most 0 from" in training.eval_sentence
    nan = replace(training, from_torch=Distance(np.inf, NonFinite(32, 0)))
    assert "torch's eval output has 32 NaN values, unlike our" in nan.eval_sentence
    x[0, 0, 0] = np.nan
    training = train(Case.of(x), range(2), 0, Schedule(batches=1))
    assert "The output has 16 NaN values" in training.outputs["train"].summary
    assert "both have 32 NaN values" in training.eval_sentence


def test_an_overflow_of_torch_s_buffers_is_named():
    training = train(Case.of(normal(2, 1, 16) * 1e25), range(2), 0, Schedule(batches=1))
    assert "and ∞. That is an overflow" in training.sentence


def test_parameters_for_each_sample_are_explained():
    training = train(Case.of(normal(2, 3, 4), bias=normal(2, 3)), range(2), 1, Schedule(batches=1))
    assert training.outputs["train"].mean == pytest.approx([normal(2, 3)[0, 1].item()] * 2)
    assert "those of sample 0" in training.omission


def test_single_value_groups_can_t_train():
    case = Case.of(normal(2, 1, 1), running=Stats([0], [1]))
    with pytest.raises(InstNormError, match="only eval mode"):
        train(case, range(2), 0, Schedule())


@pytest.mark.parametrize(
    "spoil",
    [
        torch.zeros_like,
        lambda x: x,
        lambda x: x * np.nan,
        lambda x: x.where(x < 1, np.inf),
        lambda x: x.double() * 4e307,
        lambda x: x.double() + 1e12,
        lambda x: (x * 2e4).half(),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1, 2), (3, 2, 9, 9)])
def test_any_data_gives_sentences_and_valid_figures(shape, spoil):
    training = train(
        Case.of(spoil(normal(*shape)), eps=0), range(shape[0]), 0, Schedule(9, 0.1, 0.1)
    )
    assert training.sentence
    assert not re.search("at most (NaN|∞)", training.eval_sentence)
    for figure in (*running_figures(training), *output_figures(training, "eval")):
        assert go.Figure(figure).data
        json.loads(to_json(figure), parse_constant=pytest.fail)

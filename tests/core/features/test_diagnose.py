import json
from collections import Counter

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
import torch.nn.functional as F

from benchmarks.core import onnx_instance_norm
from benchmarks.diagnosis import outcome
from benchmarks.faults import trial
from instnorm_core import InstNormError
from instnorm_core.features.diagnose.diagnosis import diagnose, remembered_diagnosis
from instnorm_core.features.diagnose.examples import EXAMPLES, example
from instnorm_core.features.diagnose.figures import error_maps, position_map, worst_group
from instnorm_core.features.diagnose.fits import fit
from instnorm_core.features.diagnose.probe import probe
from instnorm_core.plotting.style import to_json
from tests.support import LAYOUTS, normal, varied


def keras(x):
    return F.instance_norm(x.movedim(-1, 1), eps=1e-3).movedim(1, -1)


def adain(x):
    return (x - x.mean((2, 3), keepdim=True)) / (x.var((2, 3), keepdim=True) + 1e-5).sqrt()


def explained(result):
    assert result.verdict == "explained", result
    return set(result.causes)


X = varied(3, 4, 6, 5)
WEIGHT, BIAS = torch.tensor([0.5, 2, 1.5, 0.7]), torch.tensor([1, -1, 0.25, 0])
AFFINE = {"weight": WEIGHT, "bias": BIAS}
EXPECTED = {
    "Keras port": ("explained", "channels_last", "eps"),
    "keras-contrib": ("explained", "wrong_axes", "eps", "eps_outside_sqrt"),
    "AdaIN": ("explained", "unbiased_variance"),
    "GroupNorm": ("explained", "wrong_axes"),
    "eval mode": ("explained", "running_stats"),
    "one sample": ("ambiguous", "running_stats", "affine"),
    "one-pass variance": ("explained", "one_pass_variance"),
    "large offset": ("explained", "folded_mean"),
    "bfloat16": ("explained", "low_precision"),
    "float16 overflow": ("explained", "overflow", "low_precision"),
    "tiles": ("explained", "tiles"),
    "padded batch": ("explained", "padding"),
    "short launch": ("explained", "unwritten"),
    "ignored strides": ("explained", "memory_order"),
    "in-place ReLU": ("explained", "activation"),
    "8 bits": ("explained", "quantized"),
    "shuffled": ("unexplained",),
    "correct": ("matches",),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_gets_its_cause_and_valid_figures(name):
    result = remembered_diagnosis(*example(name))
    assert (result.verdict, *result.causes) == EXPECTED[name]
    assert bool(result) == (name == "correct")
    for figure in (worst_group(result), position_map(result), *error_maps(result)):
        assert go.Figure(figure).data
        json.loads(to_json(figure), parse_constant=pytest.fail)


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_eps_is_recovered_in_every_layout(shape, batched, device):
    x = 0.1 * normal(*shape)
    y = F.instance_norm(x if batched else x[None], eps=2.5e-4).view(shape)
    result = diagnose(x.to(device), y.to(device), batched=batched)
    assert (result.causes, result.eps) == (("eps",), 2.5e-4)
    assert result.after.largest < 1e-5 < result.before.largest
    assert str(result.layout) in repr(result)


@pytest.mark.parametrize(("off", "verdict"), [(0.8e-5, "matches"), (1e-3, "unexplained")])
def test_one_value_decides_whether_a_large_tensor_matches(off, verdict):
    x = normal(2, 40, 4000)
    y = F.instance_norm(x.double()).float()
    y[1, 17, 1234] += off
    assert diagnose(x.numpy(), y.numpy()).verdict == verdict


def test_eps_is_given_only_where_the_data_determine_it():
    assert diagnose(X / 10, F.instance_norm(X / 10)).eps == 1e-5
    assert diagnose(X * 1000, F.instance_norm(X * 1000, eps=1e-3)).eps is None


def test_a_single_pair_shows_a_round_eps():
    x = torch.tensor([[[0, 0.01]]])
    assert diagnose(x, F.instance_norm(x, eps=1e-3)).eps == 1e-3


def test_an_unbiased_variance_vanishes_in_a_large_group():
    x = normal(1, 1, 1000, 1000).double()
    assert diagnose(x.float(), adain(x).float()).verdict == "matches"


@pytest.mark.parametrize("shape", [(3, 4, 6, 5), (2, 5, 5, 5), (2, 3, 7), (2, 40, 60, 60)])
def test_channels_last_on_either_side(shape):
    first = varied(*shape)
    last = first.movedim(1, -1)
    y = keras(last)
    for pair in ((first, y), (last, y), (last, y.movedim(-1, 1)), (first, y.reshape(shape))):
        result = diagnose(*pair)
        assert (explained(result), result.eps) == ({"channels_last", "eps"}, 1e-3)


@pytest.mark.parametrize(
    ("norm", "words"),
    [
        (lambda x: F.batch_norm(x, None, None, training=True), "BatchNorm"),
        (lambda x: F.layer_norm(x, x.shape[1:]), "LayerNorm"),
        (lambda x: F.group_norm(x, 2), "GroupNorm with 2 groups"),
        (lambda x: F.layer_norm(x, x.shape[-1:]), "over W alone"),
        (lambda x: F.layer_norm(x.movedim(1, -1), (4,)).movedim(-1, 1), "across the channels"),
    ],
)
def test_wrong_axes_says_which(norm, words):
    result = diagnose(X, norm(X))
    assert explained(result) == {"wrong_axes"}
    assert words in result.sentence


def test_an_unbatched_input_read_as_batched():
    assert "read as batched" in diagnose(X[0], F.instance_norm(X[0]), batched=False).sentence


def test_affine_is_recovered_together_with_eps():
    result = diagnose(X, F.instance_norm(X, eps=1e-3, weight=-WEIGHT, bias=BIAS))
    assert (explained(result), result.eps) == ({"affine", "eps"}, 1e-3)
    np.testing.assert_allclose([result.weight, result.bias], [-WEIGHT, BIAS], atol=1e-5)


def test_intended_parameters_are_no_cause_unless_left_out():
    assert diagnose(X, F.instance_norm(X, **AFFINE), **AFFINE).verdict == "matches"
    assert explained(diagnose(X, F.instance_norm(X, eps=0.01, **AFFINE), **AFFINE)) == {"eps"}
    assert "left out" in diagnose(X, F.instance_norm(X), **AFFINE).sentence


def test_running_statistics_that_were_intended():
    tracked = F.instance_norm(X, BIAS, WEIGHT, use_input_stats=False)
    assert diagnose(X, tracked, running=(BIAS, WEIGHT)).verdict == "matches"
    exported = onnx_instance_norm(4)(X.numpy())
    assert explained(diagnose(X, exported, running=(BIAS, WEIGHT))) == {"running_stats"}


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (lambda x: F.instance_norm(x, **AFFINE), "affine"),
        (lambda x: F.instance_norm(x, BIAS, WEIGHT, use_input_stats=False), "running_stats"),
    ],
)
def test_the_probe_settles_what_one_sample_cannot(layer, cause):
    result = diagnose(X[:1], layer(X[:1]))
    assert (result.verdict, set(result.causes)) == ("ambiguous", {"affine", "running_stats"})
    x = torch.from_numpy(probe(X[:1].shape))
    assert explained(diagnose(x, layer(x))) == {cause}


def test_a_rounded_mean_is_told_from_a_folded_one():
    x = (X + 3000).numpy()
    mean = x.mean((2, 3), keepdims=True)
    rstd = 1 / np.sqrt(x.var((2, 3), keepdims=True) + np.float32(1e-5))
    assert explained(diagnose(x, (x - mean) * rstd)) == {"low_precision"}
    assert explained(diagnose(x, x * rstd - mean * rstd)) == {"folded_mean"}


def test_flax_far_from_zero_loses_the_variance_and_so_shows_its_eps():
    x = (X + 3000).numpy()
    mean = x.mean((2, 3), keepdims=True)
    var = np.maximum(0, (x * x).mean((2, 3), keepdims=True) - mean * mean)
    result = diagnose(x, (x - mean) / np.sqrt(var + np.float32(1e-6)))
    assert explained(result) == {"one_pass_variance", "eps"}


def test_a_nan_in_x_spoils_its_own_group_only():
    x = X.clone()
    x[1, 2, 0, 0] = np.nan
    assert diagnose(x, F.instance_norm(x)).verdict == "matches"
    assert explained(diagnose(x, adain(x))) == {"unbiased_variance"}
    assert diagnose(X, F.instance_norm(x)).verdict == "unexplained"


def test_nan_from_a_constant_group_means_no_eps():
    x = X.clone()
    x[0, 1] = 2
    std, mean = torch.std_mean(x, (2, 3), correction=0, keepdim=True)
    result = diagnose(x, (x - mean) / std)
    assert (explained(result), result.eps) == ({"eps"}, 0)


@pytest.mark.parametrize("shape", [(3, 4, 6, 5), (1, 1, 50), (1, 8, 2), (4, 5, 2), (1, 6, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_output_that_is_no_normalization_is_unexplained(shape, dtype):
    x = varied(*shape).to(dtype)
    y = F.instance_norm(x)
    shuffled = y.flatten()[np.random.default_rng(0).permutation(y.numel())].view(shape)
    for other in (shuffled, normal(*shape, seed=9, dtype=dtype), y * 0, y * np.nan):
        assert diagnose(x, other).verdict == "unexplained"


@pytest.mark.parametrize("scale", [0, 1e-320, 1e-30, 1e30, 1e300, np.inf, np.nan])
def test_extreme_input_gets_a_verdict_and_figures(scale):
    x = X.double() * scale
    for y in (x, X, x.movedim(1, -1), F.instance_norm(x, eps=0.1)):
        result = diagnose(x, y, eps=0)
        assert bool(result) == (y.shape == x.shape and not result.before.outside_tolerance)
        assert result.where.nans == y.isnan().sum()
        assert "nan" not in repr(result).split()
        for figure in (worst_group(result), position_map(result), *error_maps(result)):
            json.loads(to_json(figure), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, X[:2], "must have x's shape"),
        (X, X.int(), "int32"),
        (X[:0], X[:0], "empty"),
        (*[torch.zeros(2049, 1024, 2)] * 2, "up to 2,097,152 groups"),
    ],
)
def test_impossible_pairs_are_refused(x, y, message):
    with pytest.raises(InstNormError, match=message):
        diagnose(x, y)


def test_the_pieces_of_a_long_group_give_one_line():
    x = normal(1, 600_000, 2).cumsum(1).mT
    y = 3 * x + 1 + normal(1, 2, 600_000, seed=1)
    lines = fit(x, y)
    slope, intercept = np.polyfit(x[0, 1].double(), y[0, 1].double(), 1)
    distances = (y[0, 1] - (slope * x[0, 1].double() + intercept)).abs()
    assert lines.slope[0, 1] == pytest.approx(slope)
    assert lines.rms[0, 1] == pytest.approx(distances.square().mean().sqrt())
    assert 1 <= lines.scatter[0, 1] / distances.max() < 1.1


def test_a_slice_of_the_benchmark_has_no_wrong_explanation():
    outcomes = Counter(result for result, shows in map(outcome, map(trial, range(100))) if shows)
    assert not outcomes["wrong"]
    assert outcomes["right"] + outcomes["rightly ambiguous"] >= 0.9 * outcomes.total()


@pytest.mark.parametrize("eps", [1e-5, 1e-8, 1e-3])
@pytest.mark.parametrize("offset", [20, 100, 600])
def test_the_noise_of_a_one_pass_variance_is_not_confused_with_eps(eps, offset):
    x = 0.02 * (varied(2, 3, 100) + offset)
    mean = x.mean(2, keepdim=True)
    var = (x.square().mean(2, keepdim=True) - mean.square()).clamp(min=0)
    result = diagnose(x, (x - mean) / (var + eps).sqrt())
    present = {"one_pass_variance"} | ({"eps"} if eps != 1e-5 else set())
    assert any(set(rival) <= present for rival in result.rivals)
    assert result.eps in (None, pytest.approx(eps, rel=0.25))

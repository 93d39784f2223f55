import numpy as np
import pytest
import torch

from instnorm_core.features.distributions.stages import STAGES, collapse, eps_effect, pooled, ridges
from instnorm_core.measure.histograms import histogram
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from tests.support import floats, normal


def whole(case):
    return Window.around(case.layout, Pick())


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_counts_its_own_values(stage, device):
    x = normal(2, 3, 3000) * 3 + normal(2, 3, 1, seed=1)
    weight, bias = np.array([[0.5, -1, 2], [1, 0, -1]])
    centred = floats(x) - floats(x).mean(-1, keepdims=True)
    scaled = centred / np.sqrt(floats(x).var(-1, keepdims=True) + 1e-5)
    values = dict(
        zip(
            STAGES,
            [floats(x), centred, scaled, scaled * weight[:, None] + bias[:, None]],
            strict=True,
        )
    )
    case = Case.of(x.to(device), weight=weight, bias=bias)
    result = pooled(case, stage)
    assert abs(result.counts - np.histogram(values[stage], result.edges)[0]).sum() <= 2
    assert result.counts.sum() + result.below + result.above == x.numel()
    mean, std = collapse(case, whole(case), stage).after
    np.testing.assert_allclose(mean, values[stage].mean(-1).ravel(), atol=1e-6)
    np.testing.assert_allclose(std, values[stage].std(-1).ravel(), rtol=1e-6)


@pytest.mark.parametrize("size", [60, 100_000])
def test_outliers_and_non_finite_values_are_counted_without_squeezing_the_bins(size):
    x = normal(size)
    x[:6] = torch.tensor([1e9, 1e9, -1e9, np.nan, np.inf, -np.inf])
    result = histogram(x)
    assert (result.below, result.above, result.nan, result.infinite) == (1, 2, 1, 2)
    assert result.counts.max() < size / 4
    assert result.omission == "1 value below the bins, 2 values above the bins, 1 NaN, 2 infinite"


@pytest.mark.parametrize(
    ("dtype", "offset"), [(torch.float32, 4e6), (torch.float16, 700), (torch.float64, 1e12)]
)
def test_a_tiny_spread_on_a_large_mean_draws_no_comb(dtype, offset):
    counts = histogram((normal(200_000, dtype=torch.float64) + offset).to(dtype)).counts
    body = np.flatnonzero(counts > 200)
    assert len(body) >= 8
    assert (np.diff(body) == 1).all()


@pytest.mark.parametrize("value", [0.0, 1000.1, -3e38, 1e-44])
def test_a_constant_falls_in_one_bin(value):
    assert histogram(torch.full((9,), value)).counts.tolist() == [9]


def test_ridges_move_with_their_group():
    x = normal(1, 2, 5000).exp() * 5 + 20
    x[0, 1] = 3
    case = Case.of(x)
    result = ridges(case, whole(case), "scaled")
    assert abs(result.counts[0] - np.histogram(case.y[0, 0], result.edges[0])[0]).sum() <= 2
    assert not result.edges[1].any()


def test_eps_holds_the_variance_of_a_narrow_group():
    case = Case.of(np.array([[[0, 0.01], [0, 10]]]))
    effect = eps_effect(case, whole(case))
    assert effect.held == 1
    assert effect.kept[0] == pytest.approx(0.84515**2, rel=1e-4)

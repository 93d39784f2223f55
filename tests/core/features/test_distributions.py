import numpy as np
import pytest
import torch

from instnorm_core.features.distributions.figures import eps_chart, ridgeline_pair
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


def test_a_constant_group_is_not_blamed_on_eps():
    case = Case.of(np.array([[[3, 3], [0, 0.01], [0, 10]]]))
    effect = eps_effect(case, whole(case))
    assert "in 1 of 3 groups: n=0, c=1 has σ² = 2.5e-5" in effect.sentence
    assert "1 group is constant: σ² = 0" in effect.sentence
    assert eps_chart(effect, case.layout)["data"][-1]["text"] == ["0", "2.5e-5", "25"]


@pytest.mark.parametrize("stage", ["raw", "affine"])
def test_the_extremes_of_outliers_are_given(stage, device):
    x = normal(1, 2, 5000)
    x[0, 0, :3], x[0, 1, 9] = torch.tensor([-75, -40, 90]), 63
    case = Case.of(x.to(device), weight=[1, -2])
    values = floats(case.x if stage == "raw" else case.y)[0]
    assert pooled(case, stage).extremes == pytest.approx((values.min(), values.max()), rel=1e-5)
    expected = [[values[0].min(), values[0].max()], [np.nan, values[1, 9]]]
    np.testing.assert_allclose(ridges(case, whole(case), stage).outliers, expected, rtol=1e-5)


def test_ridges_name_nan_and_infinity():
    x = normal(1, 2, 50)
    x[0, 1, :2] = torch.tensor([np.nan, np.inf])
    case = Case.of(x)
    assert ridges(case, whole(case), "raw").spoiled == ["", "1 NaN value and 1 infinite value"]
    assert ridges(case, whole(case), "scaled").spoiled == ["", "all NaN"]


def test_every_frame_of_play_has_one_axis_that_holds_it():
    case = Case.of(normal(2, 3, 99) * 30 + 500, bias=[-9, 0, 9])
    stages = {stage: ridges(case, whole(case), stage) for stage in STAGES}
    frames = ridgeline_pair(stages, "scaled")[1]["layout"]["meta"]["frames"]
    [(low, high)] = {tuple(f["layout"]["xaxis"]["autorangeoptions"].values()) for f in frames}
    x = np.array([np.concatenate(frame["x"]) for frame in frames])
    assert low < np.nanmin(x) < np.nanmax(x) < high

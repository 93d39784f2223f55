"""Each step's claim, checked on the tensor that the step shows."""

import numpy as np
import pytest
import torch

from instnorm_core import compare_with_torch, group_stats, instance_norm
from instnorm_core.data.generated import PHOTOS, generate
from instnorm_core.data.settings import Settings
from instnorm_core.norm.layout import layout_of
from instnorm_core.tour import STEPS
from tests.support import floats, rounding_units


def four_numbers(case, step):
    assert case.x.numel() == 4
    assert (case.y.mean().item(), case.y.var(correction=0).item()) == pytest.approx(
        (0, 1), abs=1e-3
    )


def groups(case, step):
    layout = case.layout
    claim = f"{layout.samples} samples × {layout.channels} channels make"
    assert f"{claim} {len(set(case.stats.mean))} groups" in step.point


def axes(case, step):
    assert case.layout.dims == 3
    assert group_stats(case.x).mean.shape == group_stats(case.x[:, :, 0, 0]).mean.shape
    assert torch.equal(instance_norm(case.x[0], batched=False), instance_norm(case.x[:1])[0])


def shape_survives(case, step):
    def skew(tensor):
        rows = floats(case.rows(tensor))
        return ((rows - rows.mean(1, keepdims=True)) ** 3).mean(1) / rows.std(1) ** 3

    assert skew(case.x).min() > 1
    np.testing.assert_allclose(skew(case.y), skew(case.x), rtol=1e-5)


def eps(case, step):
    var, after = case.stats.var, case.output_stats.var
    near = (var > case.eps / 10) & (var < case.eps * 10)
    assert (var == 0).any()
    assert not case.rows(case.y)[var == 0].any()
    assert after[near].max() < 0.95 < after[var > 0.1].min()


def batch_norm(x):
    return instance_norm(x.transpose(0, 1), batched=False).transpose(0, 1)


def one_formula(case, step):
    x, functional = case.x, torch.nn.functional
    for rows, expected in (
        (len(x), functional.layer_norm(x, x.shape[1:])),
        (2 * len(x), functional.group_norm(x, 2)),
    ):
        torch.testing.assert_close(instance_norm(x.reshape(1, rows, -1)).reshape(x.shape), expected)
    torch.testing.assert_close(batch_norm(x), functional.batch_norm(x, None, None, training=True))


def photos(case, step):
    x = generate(PHOTOS, layout_of((2, 3, 96, 96)), 0)
    edited = x.clone()
    edited[0] = (x[0] - 0.5) * step.controls["contrast"] + 0.5
    assert step.controls["contrast"] == 0.5
    assert (instance_norm(edited) - instance_norm(x)).abs().max() < 0.01
    assert (batch_norm(edited) - batch_norm(x)).abs().mean((1, 2, 3)).min() > 0.05


def torch_cancels(case, step):
    """torch's x·α + β, replayed in float32, since the size of its own error varies by processor."""
    assert case.stats.mean == pytest.approx(10_000, rel=1e-3)
    mean, var = (torch.from_numpy(part)[:, None] for part in case.stats)
    alpha = (var + case.eps).rsqrt().float()
    folded = case.rows(case.x) * alpha + (-mean * alpha).float()
    assert rounding_units(folded.reshape(case.x.shape), case.x) > 100
    assert rounding_units(case.y, case.x) <= 1
    assert compare_with_torch(case.x).verdict != "differs"


CLAIMS = [four_numbers, groups, axes, shape_survives, eps, one_formula, photos, torch_cancels]


@pytest.mark.parametrize(("step", "claim"), list(zip(STEPS, CLAIMS, strict=True)))
def test_the_step_s_claim_holds(step, claim):
    claim(step.source and Settings(step.source).case(), step)

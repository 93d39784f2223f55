"""Each step's claim, checked on the tensor that the step shows."""

import numpy as np
import pytest
import torch

from instnorm_core import compare_runs, compare_with_torch, group_stats, instance_norm
from instnorm_core.data.photos import photo_batch
from instnorm_core.data.settings import Settings
from instnorm_core.features.layers.examples import EXAMPLES
from instnorm_core.features.photos.edits import Lighting
from instnorm_core.features.style.experiments import Tiling, paint_in_tiles, relight
from instnorm_core.features.style.painter import norm_layers, painter
from instnorm_core.models.builtin import MIX, PHOTO, builtin_capture
from instnorm_core.models.style_network import STYLES, style_network
from instnorm_core.tour import STEPS
from tests.support import floats, rounding_units


def four_numbers(case, step):
    assert case.x.numel() == 4
    assert (case.y.mean().item(), case.y.var(correction=0).item()) == pytest.approx(
        (0, 1), abs=1e-3
    )


def photo_of(step):
    return photo_batch([step.controls.get("photo", PHOTO)])[0]


def only_norms_differ(case, step):
    first, *others = (style_network({style: 1}) for style in STYLES)
    norms = {f"{name}.{part}" for name in norm_layers(first) for part in ("weight", "bias")}
    assert len(others) == 3
    for other in others:
        theirs = other.state_dict()
        assert {k for k, v in first.state_dict().items() if not v.equal(theirs[k])} == norms


def groups(case, step):
    mean, var = group_stats(builtin_capture()[step.controls["layer"]].input)
    assert f"these {len(mean.unique())} channels" in step.point
    assert len(var.unique()) == mean.numel()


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


def holds_still(case, step):
    relit = relight(painter(MIX)(photo_of(step)), Lighting(brightness=-0.2, contrast=0.5))
    assert relit.painting.mean < 0.5 < 20 < relit.photo.mean


def seams(case, step):
    whole = painter(MIX)(photo_of(step))
    assert all(paint_in_tiles(whole, Tiling(3, overlap)).change.mean > 10 for overlap in (0, 32))


def no_seams(case, step):
    tiling = Tiling(3, step.controls["overlap"], step.controls["statistics"] == "whole")
    assert paint_in_tiles(painter(MIX)(photo_of(step)), tiling).gone


def wrong_eps(case, step):
    result = compare_runs(builtin_capture(), EXAMPLES[step.controls["capture"]].capture())
    assert (result.first, result.where, result.causes) == ("res2.norm1", "inside", ("eps",))


def every_layer(case, step):
    assert f"network's {len(builtin_capture().calls)} instance norms" in step.point


def torch_cancels(case, step):
    """torch's x·α + β, replayed in float32, since the size of its own error varies by processor."""
    assert case.stats.mean == pytest.approx(10_000, rel=1e-3)
    mean, var = (torch.from_numpy(part)[:, None] for part in case.stats)
    alpha = (var + case.eps).rsqrt().float()
    folded = case.rows(case.x) * alpha + (-mean * alpha).float()
    assert rounding_units(folded.reshape(case.x.shape), case.x) > 100
    assert rounding_units(case.y, case.x) <= 1
    assert compare_with_torch(case.x).verdict != "differs"


CLAIMS = [
    only_norms_differ,
    four_numbers,
    groups,
    shape_survives,
    eps,
    one_formula,
    holds_still,
    seams,
    no_seams,
    torch_cancels,
    wrong_eps,
    every_layer,
]


@pytest.mark.parametrize(("step", "claim"), list(zip(STEPS, CLAIMS, strict=True)))
def test_the_step_s_claim_holds(step, claim):
    claim(step.source and Settings(step.source).case(), step)

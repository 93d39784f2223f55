import numpy as np
import pytest
import torch

from instnorm_core import InstNormError, Stats, instance_norm
from instnorm_core.norm.layout import layout_of
from instnorm_core.norm.running import update_running_stats
from tests.support import LAYOUTS, NARROW, normal


def tracking(layout, **options):
    module = getattr(torch.nn, layout.torch_class)
    return module(layout.channels, track_running_stats=True, **options)


@pytest.mark.parametrize("momentum", [0.1, 0.7, 0, 1, None])
@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_every_step_matches_torch_s_module(shape, batched, momentum, device):
    module = tracking(layout_of(shape, batched), momentum=momentum, device=device)
    running = None
    for step in range(6):
        x = (normal(*shape, seed=step) * (1 + step) + step).to(device)
        module.train()(x)
        running = update_running_stats(running, x, momentum=momentum, batched=batched)
        torch.testing.assert_close(running.mean.float(), module.running_mean)
        torch.testing.assert_close(running.var.float(), module.running_var)
        y = instance_norm(x, batched=batched, running=running)
        torch.testing.assert_close(y, module.eval()(x))


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
def test_a_worked_batch_gives_the_unbiased_variance(dtype):
    x = torch.tensor([[[1, 2, 3, 4]], [[10, 20, 30, 40]]], dtype=dtype)
    mean, var = update_running_stats(None, x)
    assert mean.item() == pytest.approx(0.1 * (2.5 + 25) / 2, rel=1e-14)
    assert var.item() == pytest.approx(0.9 + 0.1 * (5 / 3 + 500 / 3) / 2, rel=1e-14)


def test_arrays_give_arrays_and_nothing_changes_in_place():
    old = Stats(np.array([1.0, 2.0]), torch.tensor([3.0, 4.0], dtype=torch.float64))
    new = update_running_stats(old, np.array([[0.0, 2], [4, 8]]), momentum=0.5, batched=False)
    assert isinstance(new.var, np.ndarray)
    assert (new.mean.tolist(), new.var.tolist()) == ([1, 4], [2.5, 6])
    assert (old.mean.tolist(), old.var.tolist()) == ([1, 2], [3, 4])


def test_buffers_take_no_part_in_the_gradient():
    assert not update_running_stats(None, normal(2, 3, 4).requires_grad_()).var.requires_grad


def test_a_nan_spoils_its_own_channel_only():
    x = normal(2, 3, 4)
    x[1, 1, 0] = np.nan
    assert update_running_stats(None, x).var.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("running", "shape", "momentum", "message"),
    [
        *((None, (2, 3, 4), bad, "momentum must be") for bad in (-0.1, 1.5, np.nan, "0.1", [1])),
        (None, (0, 3, 4), 0.1, "at least 1 sample"),
        (None, (2, 3, 1), 0.1, "at least 2 values"),
        (([0, 0], [1, 1]), (2, 3, 4), 0.1, "one number per channel"),
    ],
)
def test_bad_input_is_explained(running, shape, momentum, message):
    with pytest.raises(InstNormError, match=message):
        update_running_stats(running, normal(*shape), momentum=momentum)

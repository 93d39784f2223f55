import numpy as np
import pytest
import torch
from PIL import Image

from instnorm_core import InstNormError, group_stats
from instnorm_core.data.generated import KINDS, PHOTOS, generate
from instnorm_core.data.photos import PICTURES
from instnorm_core.data.settings import Settings, Source, parse_numbers
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import layout_of
from tests.support import LAYOUTS


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "batched"), [*LAYOUTS, ((1, 2, 600, 500), True)])
def test_a_seed_gives_one_tensor(kind, shape, batched, device):
    source = Source(kind, shape, batched, seed=1, device=device)
    x = source.tensor().cpu()
    assert x.shape == shape
    assert x.isfinite().all()
    assert torch.equal(x, generate(kind, source.layout, 1))
    assert not torch.equal(x, generate(kind, source.layout, 2))


def test_chunks_do_not_repeat_their_noise():
    x = generate("standard normal", layout_of((1, 2, 2**19)), 0).reshape(4, -1)
    assert abs(np.corrcoef(x) - np.eye(4)).max() < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_the_default_groups_differ_visibly(seed):
    mean, var = group_stats(Source(seed=seed).tensor())
    assert np.ptp(mean.numpy()) > 4
    assert (var.max() / var.min()).sqrt() > 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_large_offset_leaves_a_spread(dtype):
    mean, var = group_stats(Source("large offset", dtype=dtype).tensor())
    assert (mean > 30).all()
    assert (var > 0.2).all()


def test_constant_channels_are_exactly_constant():
    var = group_stats(generate("constant channels", layout_of((2, 3, 32, 32)), 0)).var
    assert var[:, 0].tolist() == [0, 0]
    assert ((var[:, 1] > 1e-7) & (var[:, 1] < 1e-4)).all()


def test_a_photo_at_its_own_size_is_the_photo():
    x = generate(PHOTOS, layout_of((1, 3, 512, 512)), 0)
    np.testing.assert_allclose(
        x[0].permute(1, 2, 0), np.asarray(Image.open(PICTURES / "astronaut.png")) / 255, atol=1e-6
    )


def test_too_many_values_are_refused_before_allocation():
    with pytest.raises(InstNormError, match="2\\^28"):
        Source(shape=(2**20, 2**20, 2**20)).tensor()


def test_short_parameter_lists_repeat_along_the_channels():
    case = Settings(
        layer=Layer(weight=parse_numbers("γ", "[2, 3]"), bias=parse_numbers("β", "1"))
    ).case()
    assert (case.weight.tolist(), case.bias.tolist()) == ([2, 3, 2], [1, 1, 1])

import pytest
import torch

from instnorm_core import InstNormError
from instnorm_core.models.style_network import STYLES, WEIGHTS, style_network


def test_only_the_norms_differ_between_styles():
    first, *others = (style_network({style: 1}).state_dict() for style in STYLES)
    for other in others:
        differing = {name for name in first if not torch.equal(first[name], other[name])}
        assert differing == {name for name in first if ".norm" in name}
    assert WEIGHTS.stat().st_size < 2e6


def test_a_mix_is_the_weighted_mean_of_the_styles():
    a, b, *_ = STYLES
    first, second, mixed = (style_network(mix) for mix in ({a: 1}, {b: 5}, {a: 30, b: 10}))
    expected = 0.75 * first.up1.norm.weight + 0.25 * second.up1.norm.weight
    torch.testing.assert_close(mixed.up1.norm.weight, expected)


def test_a_painting_has_the_photo_s_shape_and_leaves_random_state_alone():
    state = torch.get_rng_state()
    painting = style_network({"scream": 1})(torch.linspace(0, 1, 3 * 13 * 18).view(1, 3, 13, 18))
    assert painting.shape == (1, 3, 13, 18)
    assert 0 <= painting.min() < painting.max() <= 1
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("mix", [{}, {"scream": 0}, {"monet": 1}, {"scream": 2, "great-wave": -1}])
def test_a_mix_of_nothing_is_refused(mix):
    with pytest.raises(InstNormError, match="A mix needs"):
        style_network(mix)

import pytest

from instnorm_core.features.by_hand.check import WORKED_LAYOUTS, gap_to_batch_of_one, hand_check


@pytest.mark.parametrize("layout", WORKED_LAYOUTS, ids=str)
def test_the_loop_by_hand_needs_eps_to_match(layout):
    check = hand_check(layout, seed=0, eps=1e-5)
    assert check.gap < 1e-6 < check.gap_without_eps
    assert check.mean.shape == layout.stats_shape
    assert ("for n in range(N)" in check.code) == layout.batched
    assert layout.batched or gap_to_batch_of_one(check, 1e-5) == 0

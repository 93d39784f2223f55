import pytest

from instnorm_core.features.by_hand.check import LAYOUTS, change_as_batch_of_one, hand_check


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_loop_by_hand_needs_eps_to_match(layout):
    check = hand_check(layout, seed=0, eps=1e-5)
    assert check.error < 1e-6 < check.error_without_eps
    assert check.mean.shape == layout.stats_shape
    assert ("for n in range(N)" in check.code) == layout.batched
    assert layout.batched or change_as_batch_of_one(check) == 0


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_copied_script_runs_on_the_same_input(layout, capsys):
    check = hand_check(layout, seed=5, eps=1e-3)
    exec(check.code, names := {})
    assert names["x"].tolist() == check.x.tolist()
    assert float(capsys.readouterr().out.split(":")[1]) == pytest.approx(check.error)

import pytest

EXPERIMENTS = ["change a value", "swap a batch-mate", "shrink the batch", "cut into tiles"]


@pytest.mark.parametrize("experiment", EXPERIMENTS)
@pytest.mark.parametrize(
    ("link", "refused"),
    [
        ({"dims": "1d", "N": 40, "C": 70, "L": 9, "sample": 39, "dtype": "bfloat16"}, []),
        ({"dims": "3d", "D": 5, "H": 1, "data": "constant channels", "eps": 0}, []),
        ({"data": "outliers", "affine": True, "gamma": "1e300, 0", "dtype": "float16"}, []),
        ({"batched": False, "C": 1, "H": 1, "W": 2}, EXPERIMENTS[1:]),
    ],
)
def test_every_experiment_runs_or_says_why_not(open_page, experiment, link, refused):
    test = open_page("compare", experiment=experiment, **link)
    assert not test.error
    assert not test.warning
    assert bool(test.main.info) == (experiment in refused)
    assert any("don't predict a model's accuracy" in text.value for text in test.markdown)

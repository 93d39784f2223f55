from pathlib import Path

import numpy as np
import pytest

from instnorm_core.data.generated import KINDS
from instnorm_core.norm.inputs import DTYPES

PAGES = sorted(path.stem for path in (Path(__file__).parents[2] / "pages").glob("*.py"))


def text(test):
    return " ".join(element.value for element in (*test.markdown, *test.caption))


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("seed", range(12))
def test_random_settings_draw_the_page(open_page, page, seed):
    rng = np.random.default_rng(seed)
    test = open_page(
        page,
        dims=f"{seed % 3 + 1}d",
        batched=seed % 4 != 3,
        N=rng.choice([1, 2, 40]),
        C=rng.choice([1, 3, 70]),
        **{axis: rng.choice([1, 2, 9]) for axis in "DH"},
        **{axis: rng.choice([2, 3, 33]) for axis in "LW"},
        data=KINDS[seed % len(KINDS)],
        dtype=rng.choice(list(DTYPES)),
        eps=rng.choice([0, 1e-5, 1e30]),
        affine=rng.random() < 0.5,
        gamma=rng.choice(["0", "-2, 1e6", "1e300"]),
        seed=seed,
        sweep=True,
        over=rng.choice(["offset", "scale", "ε"]),
    )
    assert test.subheader
    assert not test.error


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("seed", range(3))
def test_junk_in_the_link_is_named_and_the_page_still_draws(open_page, page, seed):
    rng = np.random.default_rng(seed)
    keys = ["dims", "batched", "N", "C", "H", "data", "seed", "eps", "dtype", "device", "sample"]
    junk = ["", "-1", "1e999", "nan", "![a](b)", "9" * 400, "None", "\0", "٣x"]
    link = {key: junk[rng.integers(len(junk))] for key in keys}
    test = open_page(page, **link)
    assert test.subheader
    shown = [key for key in keys if key in test.session_state]
    assert sum(warning.value.count("isn't valid") for warning in test.warning) == len(shown)
    assert shown == keys or page not in ("groups", "distributions", "match")


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"N": 2**20, "C": 2**20}, "up to 2^28"),
        ({"H": 1, "W": 1}, "at least 2 values"),
        ({"affine": True, "gamma": "1, x"}, "γ takes finite numbers"),
    ],
)
def test_impossible_settings_are_explained_and_can_be_corrected(open_page, link, message):
    test = open_page("groups", **link)
    assert message in test.error[0].value
    assert test.number_input(key="N").value == link.get("N", 2)


def test_groups_states_the_class_and_the_counts(open_page):
    shown = text(open_page("groups", dims="3d", batched=False, C=5))
    assert "**5 groups** of **32 values**" in shown
    assert "torch.nn.InstanceNorm3d" in shown
    assert "ran on cpu" in shown


def test_the_table_lists_every_group(open_page):
    assert open_page("groups", table=True).dataframe[0].value[["n", "c"]].values.tolist()[-2:] == [
        [1, 1],
        [1, 2],
    ]


def test_distributions_says_where_eps_matters(open_page):
    shown = text(open_page("distributions", data="constant channels"))
    assert "ε holds the variance under 0.99 in 2 of 6 groups: n=0, c=1 has σ² =" in shown

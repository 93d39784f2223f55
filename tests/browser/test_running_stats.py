import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import enter, panel, settle


def curve(page, title, name):
    return panel(page, title).evaluate(
        "(panel, name) => [...panel.firstChild._fullData.find(t => t.name == name).y]", name
    )


def test_our_curve_lies_on_torch_s_for_the_picked_channel(visit):
    page = visit("/running-stats?dims=3d&drift=5&batches=20&momentum=0.3")
    enter(page, "Pick c", 2)
    for title in ("Running mean of channel 2", "Running variance of channel 2"):
        ours = curve(page, title, "ours")
        assert len(set(ours)) == 21
        assert ours == pytest.approx(curve(page, title, "torch"), abs=1e-4)
    expect(page.get_by_text("isn't valid")).to_have_count(0)


def test_switching_to_eval_changes_the_output_and_the_link(visit):
    page = visit("/running-stats")
    expect(page.get_by_text("a mean of 0 and a σ of 1.")).to_be_visible()
    trained = curve(page, "Input to output in train mode", "n=0, c=0")
    page.get_by_role("radio", name="eval").click()
    expect(page.get_by_text("batch norm's formula")).to_be_visible()
    settle(page)
    evaluated = curve(page, "Input to output in eval mode", "n=0, c=0")
    assert evaluated != pytest.approx(trained, abs=0.1)
    expect(page).to_have_url(re.compile("mode=eval"))


def test_the_lowest_momentum_is_none_and_never_updates(visit):
    page = visit("/running-stats?momentum=0.01")
    page.get_by_role("slider", name="Momentum").press("ArrowLeft")
    expect(page.get_by_text("momentum=None never updates")).to_be_visible()
    settle(page)
    assert set(curve(page, "Running variance", "torch")) == {1}


def test_the_statistics_are_those_of_every_value(visit):
    page = visit("/running-stats?N=64&C=1&H=224&W=224&data=outliers&momentum=1&batches=1")
    expect(page.get_by_text(re.compile(r"variance of 5\.52[67].*and 5\.52[67]"))).to_be_visible()


def test_nan_is_counted_and_never_given_as_a_distance(visit):
    page = visit("/running-stats?eps=0&data=constant+channels&momentum=1")
    expect(page.get_by_text("from our eval output")).not_to_contain_text(re.compile("most (NaN|∞)"))

import gc
import weakref

import pytest
from torch import nn

from instnorm_core import capture
from instnorm_core.features.layers.examples import EXAMPLES
from instnorm_ui import captures
from tests.support import normal

X = normal(1, 2, 4)


@pytest.mark.parametrize(("name", "valid"), [("down1.norm", True), ("nothing", False)])
def test_a_link_names_a_layer_of_the_built_in_network(open_page, name, valid):
    test = open_page("groups", layer=name)
    assert any("(1, 32, 160, 240)" in text.value for text in test.markdown) == valid
    assert ("layer" in test.session_state.tab.link.values) == valid
    assert bool(test.warning) != valid


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_leads_with_its_answer(open_page, example):
    test = open_page("layers", capture=example)
    [answer] = [*test.success, *test.warning]
    assert ("agree" in answer.value) == (example == "half precision") == bool(test.success)


def test_diagnose_judges_the_picked_layer_whatever_the_sidebars_data_is(open_page):
    link = {"capture": "wrong ε", "layer": "res2.norm1", "example": "picked layer"}
    test = open_page("diagnose", data="skewed", **link)
    assert any("ε is 0.001, not 1e-5" in text.value for text in test.markdown)


def test_rows_are_computed_once_and_resume_after_an_interruption(monkeypatch):
    done = []

    def row(call):
        if len(done) == 3:
            done.append("interrupted")
            raise InterruptedError
        done.append(call.name)

    monkeypatch.setattr(captures, "layer_row", row)
    survey = captures.Survey("mine", capture(nn.Sequential(*[nn.InstanceNorm1d(2)] * 5), X))
    with pytest.raises(InterruptedError):
        survey.rows()
    assert survey.rows() == survey.rows()
    assert len(done) == 5 + 1


def test_a_comparison_does_not_keep_a_removed_capture_alive():
    expected, got = (captures.Survey(name, capture(nn.InstanceNorm1d(2), X)) for name in "ab")
    assert got.against(expected) is got.against(expected)
    tensor = weakref.ref(expected.capture.calls[0].input)
    gc.collect()
    del expected
    assert tensor() is None

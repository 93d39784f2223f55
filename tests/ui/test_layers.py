import pytest

from instnorm_core.models.demo_network import demo_capture
from instnorm_ui.captures import Survey
from instnorm_ui.controls import layers as controls


@pytest.mark.parametrize(("name", "valid"), [("tracked.norm", True), ("nothing", False)])
def test_a_link_names_a_layer_of_the_demo(open_page, name, valid):
    test = open_page("groups", layer=name)
    assert ("eval mode: running statistics" in test.markdown[0].value) == valid
    assert ("layer" in test.session_state.tab.link.values) == valid
    assert bool(test.warning) != valid


def test_rows_are_computed_once_and_resume_after_an_interruption(monkeypatch):
    done = []

    def row(call):
        if len(done) == 3:
            done.append("interrupted")
            raise InterruptedError
        done.append(call.name)

    monkeypatch.setattr(controls, "layer_row", row)
    survey = Survey("mine", demo_capture())
    with pytest.raises(InterruptedError):
        controls.rows(survey)
    assert controls.rows(survey) == controls.rows(survey)
    assert len(done) == len(survey.layers) + 1

import pytest

from instnorm_core.models.demo_network import demo_capture
from instnorm_ui.controls import layers as captures


def follow_a_link():
    import streamlit as st

    from instnorm_ui import link
    from instnorm_ui.controls import layers as captures
    from instnorm_ui.sidebar import sidebar

    link.open_link()
    captures.follow_link()
    st.session_state.settings, _ = sidebar()
    st.session_state.linked = captures.keep_in_link(st.session_state.settings.source.data)


@pytest.mark.parametrize(("name", "valid"), [("tracked.norm", True), ("nothing", False)])
def test_a_link_names_a_layer_of_the_demo(name, valid):
    from streamlit.testing.v1 import AppTest

    test = AppTest.from_function(follow_a_link, default_timeout=120)
    test.query_params["layer"] = name
    state = test.run().session_state
    assert bool(state.settings.case().running) == state.linked == valid
    assert ("layer" in test.query_params) == valid
    assert bool(state.link_refused) != valid


def test_rows_are_computed_once_and_resume_after_an_interruption(monkeypatch):
    done = []

    def row(call):
        if len(done) == 3:
            done.append("interrupted")
            raise InterruptedError
        done.append(call.name)

    monkeypatch.setattr(captures, "layer_row", row)
    survey = captures.Survey("mine", demo_capture())
    with pytest.raises(InterruptedError):
        survey.rows()
    assert survey.rows() == survey.rows()
    assert len(done) == len(survey.calls) + 1

"""Walking the tour: each step sets the sidebar and the page, and leaving puts them back."""

from collections.abc import Container

import streamlit as st

from instnorm_core.data.settings import Settings
from instnorm_core.tour import STEPS, Step
from instnorm_ui import link
from instnorm_ui.sidebar import widget_values

_NUMBERS = [str(number + 1) for number in range(len(STEPS))]


def follow_link(page: str) -> None:
    """Start or move the tour if the URL names a step. Call it before any widget is drawn."""
    state = st.session_state
    asked = st.query_params.get("tour")
    if asked is None or asked == str(state.get("tour")):
        return
    if asked not in _NUMBERS:
        link.refuse(f"The link's tour={asked[:40]} isn't valid: steps go from 1 to {len(STEPS)}.")
        del st.query_params["tour"]
        return
    go(int(asked), page, but=st.query_params.keys())
    if page:  # The link names a page of its own.
        del state.destination


def go(number: int, page: str, but: Container[str] = ()) -> None:
    state, step = st.session_state, STEPS[number - 1]
    state.setdefault("before_tour", (page, link.values()))
    state.update(tour=number, destination=step.page)
    link.put({key: value for key, value in _values(step).items() if key not in but})
    st.query_params["tour"] = str(number)


def leave() -> None:
    state = st.session_state
    state.destination, own = state.pop("before_tour")
    for key in {key for step in STEPS for key in step.controls} - own.keys():
        link.reset(key)
    now = link.values()
    link.put({k: v for k, v in (widget_values(Settings()) | own).items() if v != now.get(k)})
    del state.tour
    st.query_params.pop("tour", None)


def departures() -> dict[str, object]:
    """What was changed since the step began. A link must name it even where it is a default."""
    if "tour" not in st.session_state:
        return {}
    now, set_by_step = link.values(), _values(STEPS[st.session_state.tour - 1])
    return {key: now[key] for key, value in set_by_step.items() if now[key] != value}


def _values(step: Step) -> dict[str, object]:
    return widget_values(step.settings) | step.controls


def start_button(page: str) -> None:
    st.button(
        "Take the tour",
        icon=":material/tour:",
        type="primary",
        width="stretch",
        disabled="tour" in st.session_state,
        on_click=go,
        args=(1, page),
    )


def banner(page: str) -> None:
    """The current step, if the tour is on."""
    if not (number := st.session_state.get("tour")):
        return
    if st.query_params.get("tour") != str(number):  # A page switch clears it.
        st.query_params["tour"] = str(number)
    step, last = STEPS[number - 1], number == len(STEPS)
    with st.container(border=True, key="tour_banner", gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown(f"**{number} of {len(STEPS)} · {step.title}**", width="stretch")
            if st.session_state.get("destination", page) != step.page:
                st.button("Return to this step", on_click=go, args=(number, page))
            st.button("Back", disabled=number == 1, on_click=go, args=(number - 1, page))
            st.button("Next", disabled=last, type="primary", on_click=go, args=(number + 1, page))
            st.button("Leave the tour", type="primary" if last else "tertiary", on_click=leave)
        st.markdown(f"##### {step.point}\n**Try it:** {step.suggestion}", anchors=False)

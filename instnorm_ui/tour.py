"""Walking the tour. A step is a link, and its `from` key holds the view to go back to."""

from urllib.parse import parse_qsl, urlencode

import streamlit as st

from instnorm_core.tour import STEPS
from instnorm_ui import link, sidebar
from instnorm_ui.state import context, tab


def follow_link(page: str) -> None:
    """Fill in a short link to a step, such as /?tour=3, whose own values take precedence."""
    if (number := _number()) and link.get("from") is None:
        link.put(_values(number, "/") | link.values())
        path = STEPS[number - 1].page
        if path and not page and not context().is_history_navigation:  # Back must get past it.
            st.switch_page(tab().run.pages[path], query_params=link.values())


def start_link(page: str) -> None:
    """Draw it after the page, when the link's values are final."""
    origin = f"/{page}?{urlencode(link.values())}"
    with st.container(key="tour_start"):
        _step_link("Take the tour", 1, origin, icon=":material/tour:", disabled=bool(_number()))


def banner(page: str) -> None:
    """The current step, if the tour is on."""
    if not (number := _number()):
        return
    step, origin = STEPS[number - 1], link.get("from") or "/"
    path, _, query = origin[1:].partition("?")
    with st.container(border=True, key="tour_banner", gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
            st.markdown(f"**{number} of {len(STEPS)} · {step.title}**", width="stretch")
            if page != step.page:
                _step_link("Return to this step", number, origin)
            _step_link("Back", max(number - 1, 1), origin, disabled=number == 1)
            with st.container(key="tour_next", width="content"):
                last = number == len(STEPS)
                _step_link("Next", min(number + 1, len(STEPS)), origin, disabled=last)
            path = path if path in tab().run.pages else ""
            link.page_link("Leave the tour", path, dict(parse_qsl(query, keep_blank_values=True)))
        st.markdown(f"**{step.point}** Try it: {step.suggestion}")


def _number() -> int:
    """The current step, from 1, or 0 if the tour is off."""
    return int(link.checked("tour", 0, low=1, high=len(STEPS)))


def _values(number: int, origin: str) -> dict[str, object]:
    step = STEPS[number - 1]
    tensor = sidebar.link_values(step.source) if step.source else {}
    return {"tour": number, **tensor, **step.controls, "from": origin}


def _step_link(label: str, number: int, origin: str, **options: object) -> None:
    link.page_link(label, STEPS[number - 1].page, _values(number, origin), **options)

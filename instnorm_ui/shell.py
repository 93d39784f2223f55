"""What happens around every page: the look, the sidebar, the tour, progress and errors."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import streamlit as st
from streamlit.navigation.page import Page

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.compiler import announcing
from instnorm_ui import link, memory, share, tour
from instnorm_ui.controls import layers as captures
from instnorm_ui.sidebar import sidebar
from instnorm_ui.text import show_error
from instnorm_ui.view import View

_STYLE = f"<style>{(files('instnorm_ui') / 'shell.css').read_text('utf-8')}</style>"
_LOGO = (files("instnorm_ui") / "logo.svg").read_text("utf-8")
_ICON = _LOGO.replace("0 0 150 32", "-3 0 32 32").replace("150", "32")  # The mark alone.


def run(sections: Mapping[str, Sequence[Page]]) -> None:
    page = st.navigation(sections, position="top")
    st.set_page_config(f"{page.title} · instnorm", _ICON, layout="wide", initial_sidebar_state=320)
    st.logo(_LOGO)
    st.html(_STYLE)
    link.open_link()
    captures.follow_link()
    tour.follow_link(page.url_path)
    actions = st.sidebar.container(horizontal=True, gap="xsmall")
    with actions:
        tour.start_button(page.url_path)
    notices, banner = st.empty(), st.empty()
    with banner.container():
        tour.banner(page.url_path)
    try:
        view = st.session_state.view = View(*sidebar())
        _switch_if_asked(page, sections)
        data = view.settings.source.data
        if not captures.keep_in_link(data) and isinstance(data, Loaded):
            link.mark_upload()
        with (
            st.spinner(f"Working on {view.layout.size:,} values…", show_time=True),
            memory.turn(view.settings.source),
        ):
            with announcing(_say_compiling):
                page.run()
            view.credit()
            with actions:
                share.menu(view)
    except Exception as error:
        if not explain(error):
            raise
    if refused := link.refusals():
        notices.warning(refused, icon=":material/link_off:")


def explain(error: Exception) -> bool:
    """Show a message for an error that the user can do something about."""
    if isinstance(error, InstNormError):
        show_error(error)
    elif memory.ran_out(error):
        memory.own_slot().empty()
        show_error(
            "This ran out of memory. Your settings are kept: try a smaller shape or a 16-bit dtype."
        )
    else:
        return False
    return True


def _switch_if_asked(page: Page, sections: Mapping[str, Sequence[Page]]) -> None:
    """Go where a tour step points. The sidebar is drawn first, so that its values come along."""
    path = st.session_state.pop("destination", page.url_path)
    if path != page.url_path:
        st.switch_page(next(p for pages in sections.values() for p in pages if p.url_path == path))


def _say_compiling(name: str) -> None:
    st.toast(f"Compiling the CPU kernel `{name}`. The result is kept for later launches.")

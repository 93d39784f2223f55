"""What happens around every page: the look, the sidebar, progress, and errors as messages."""

from importlib.resources import files

import streamlit as st
from streamlit.navigation.page import Page

from instnorm_core.errors import InstNormError
from instnorm_ui import link
from instnorm_ui.sidebar import sidebar
from instnorm_ui.text import show_error
from instnorm_ui.view import View

_STYLE = f"<style>{(files('instnorm_ui') / 'shell.css').read_text('utf-8')}</style>"
_LOGO = (files("instnorm_ui") / "logo.svg").read_text("utf-8")
_ICON = _LOGO.replace("0 0 150 32", "-3 0 32 32").replace(
    "150", "32"
)  # The mark, without the name.


def run(page: Page) -> None:
    st.set_page_config(f"{page.title} · instnorm", _ICON, layout="wide", initial_sidebar_state=320)
    st.logo(_LOGO)
    st.html(_STYLE)
    link.open_link()
    notices = st.empty()
    try:
        view = st.session_state.view = View(*sidebar())
        with st.spinner(f"Working on {view.layout.size:,} values…", show_time=True):
            page.run()
        view.credit()
    except InstNormError as error:
        show_error(error)
    if refused := link.refusals():
        notices.warning(refused, icon=":material/link_off:")

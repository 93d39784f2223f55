"""What happens around every page: the look, the link, the tour, progress and errors."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import streamlit as st
from streamlit.navigation.page import Page

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.compiler import announcing
from instnorm_ui import link, memory, share, tour
from instnorm_ui.state import PageRun, tab
from instnorm_ui.text import show_error

_STYLE = f"<style>{(files('instnorm_ui') / 'shell.css').read_text('utf-8')}</style>"
_LOGO = (files("instnorm_ui") / "logo.svg").read_text("utf-8")
_ICON = _LOGO.replace("0 0 150 32", "-3 0 32 32").replace("150", "32")  # The mark alone.
# After a restart or a long break, Streamlit reconnects without running the page. It would show
# files that are gone, and the first action would find no callback. So read the URL, as Back does.
_ON_RECONNECT = """<script>
(window.reconnects ??= new MutationObserver(changes => {
  if (changes[0].target.dataset.testConnectionState == "CONNECTED")
    dispatchEvent(new PopStateEvent("popstate"));
})).observe(document.querySelector(".stApp"), {attributeFilter: ["data-test-connection-state"]});
</script>"""


def run(sections: Mapping[str, Sequence[Page]]) -> None:
    with tab().acting:  # An earlier run may still be unpacking an upload.
        link.read_url()
    page = st.navigation(sections, position="top")
    pages = {each.url_path: each for section in sections.values() for each in section}
    tab().run = this_run = PageRun(pages)
    st.set_page_config(f"{page.title} · instnorm", _ICON, layout="wide", initial_sidebar_state=320)
    st.logo(_LOGO)
    st.html(_STYLE)
    tour.follow_link(page.url_path)
    actions = st.sidebar.container(horizontal=True, gap="xsmall", key="actions")
    notices, banner = st.empty(), st.empty()
    with banner.container():
        tour.banner(page.url_path)
    try:
        with st.spinner("Working…", show_time=True), announcing(_say_compiling), this_run.cleanup:
            page.run()
    except Exception as error:
        if not explain(error):
            raise
    if this_run.notices:
        notices.warning("  \n".join(this_run.notices), icon=":material/link_off:")
    with actions:
        tour.start_link(page.url_path)
        share.menu()
    st.html(_ON_RECONNECT, unsafe_allow_javascript=True)
    link.write_url()


def explain(error: Exception) -> bool:
    """Show a message for an error that the user can do something about."""
    if isinstance(error, InstNormError):
        show_error(error)
    elif memory.ran_out(error):
        tab().holder.empty()
        show_error(
            "This ran out of memory. Your settings are kept: try a smaller shape or a 16-bit dtype."
        )
    else:
        return False
    return True


def _say_compiling(name: str) -> None:
    st.toast(f"Compiling the CPU kernel `{name}`. The result is kept for later launches.")

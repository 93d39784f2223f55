"""The dashboard. Start it with `streamlit run app.py`."""

import streamlit as st

import instnorm_ui.process  # noqa: F401  It sets up torch's threads, so it comes before torch.
from instnorm_ui import shell
from instnorm_ui.server import app_options


def main() -> None:
    pages = {
        "": [
            st.Page("pages/groups.py", title="Groups", default=True),
            st.Page("pages/distributions.py", title="Distributions"),
            st.Page("pages/match.py", title="Match"),
            st.Page("pages/style.py", title="Style"),
        ],
        "Learn": [
            st.Page("pages/by_hand.py", title="By hand", url_path="by-hand"),
            st.Page("pages/compare.py", title="Compare norms"),
            st.Page("pages/running_stats.py", title="Train and eval", url_path="running-stats"),
            st.Page("pages/photos.py", title="Photos"),
        ],
        "Debug": [
            st.Page("pages/diagnose.py", title="Diagnose"),
            st.Page("pages/layers.py", title="Layers"),
        ],
    }
    shell.run(pages)


# Without st.App, Streamlit would skip this file on a cold link into `pages/`.
app = st.App(main, **app_options())

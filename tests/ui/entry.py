"""AppTest can't run an st.App file, so this runs one page inside the same shell."""

from pathlib import Path

import streamlit as st

from instnorm_ui import shell

script = Path(__file__).parents[2] / "pages" / f"{st.session_state.page}.py"
shell.run({"": [st.Page(script)]})

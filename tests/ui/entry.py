"""AppTest can't run an st.App file, so this runs one page inside the same shell."""

from pathlib import Path

import streamlit as st

from instnorm_ui import shell

folder = Path(__file__).parents[2] / "pages"
tested = st.Page(folder / f"{st.session_state.page}.py", url_path="tested", default=True)
linked = [st.Page(script, url_path=script.stem.replace("_", "-")) for script in folder.glob("*.py")]
shell.run({"": [tested, *linked]})

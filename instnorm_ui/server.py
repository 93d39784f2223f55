"""The web server around the dashboard."""

import gc
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Thread

import streamlit as st

from instnorm_core.kernels.compiler import warm_up


@asynccontextmanager
async def lifespan(_app: st.App) -> AsyncIterator[None]:
    """Open the dashboard, which st.App doesn't do by itself, and get ready while it loads."""
    gc.freeze()  # The collector needn't walk torch's objects again, at 170 ms a time.
    Thread(target=warm_up, daemon=True).start()
    if not st.get_option("server.headless"):
        scheme = "https" if st.get_option("server.sslCertFile") else "http"
        address = st.get_option("server.address").replace("0.0.0.0", "127.0.0.1")
        base = st.get_option("server.baseUrlPath").strip("/")
        url = f"{scheme}://{address}:{st.get_option('server.port')}/{base}"
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
    yield

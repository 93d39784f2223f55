"""The web server around the dashboard."""

import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Thread

import streamlit as st


@asynccontextmanager
async def lifespan(_app: st.App) -> AsyncIterator[None]:
    """Open the dashboard, which st.App doesn't do by itself."""
    if not st.get_option("server.headless"):
        scheme = "https" if st.get_option("server.sslCertFile") else "http"
        address = st.get_option("server.address").replace("0.0.0.0", "127.0.0.1")
        base = st.get_option("server.baseUrlPath").strip("/")
        url = f"{scheme}://{address}:{st.get_option('server.port')}/{base}"
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
    yield

"""The web server around the dashboard: who may connect, which browser is which, and expiry."""

import asyncio
import gc
import posixpath
import secrets
import socket
import time
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from streamlit import config

from instnorm_core.kernels.compiler import warm_up
from instnorm_ui import captures, memory, shelf, shell, state
from instnorm_ui.chart import plotly_route

KEEP_VARIABLE = "INSTNORM_KEEP_MINUTES"
_LOOPBACK = ["localhost", "127.0.0.1", "::1"]
_COOKIE_SECONDS = 365 * 24 * 3600
_TAB_SECONDS = 60  # After this long without a connection, a tab is rebuilt from its link.


def app_options() -> dict[str, Any]:
    """The keyword arguments of st.App."""
    base = f"/{st.get_option('server.baseUrlPath').strip('/')}/".replace("//", "/")
    # Streamlit serves the first page at the root only.
    groups = Route(f"{base}groups", lambda request: RedirectResponse(f"./?{request.url.query}"))
    return {
        "routes": [plotly_route(), groups],
        "middleware": [Middleware(BaseHTTPMiddleware, dispatch=_name_browser)],
        "lifespan": _lifespan,
        "on_script_error": shell.explain,
    }


async def _name_browser(request: Request, respond: RequestResponseEndpoint) -> Response:
    """Give a browser a random cookie with its first page. Its uploads are kept under that."""
    response = await respond(request)
    is_page = "text/html" in request.headers.get("accept", "")
    if is_page and state.COOKIE not in request.cookies:
        response.set_cookie(state.COOKIE, secrets.token_urlsafe(), _COOKIE_SECONDS, httponly=True)
    return response


@asynccontextmanager
async def _lifespan(_app: st.App) -> AsyncIterator[None]:
    gc.freeze()  # The collector needn't walk torch's objects again, at 170 ms a time.
    Thread(target=warm_up, daemon=True).start()
    address = st.get_option("server.address")
    if address in _LOOPBACK and not st.get_option("server.allowedHosts"):
        # Otherwise any web page could reach us, by pointing a name of its own at this machine.
        config.set_option("server.allowedHosts", _LOOPBACK)
    # Streamlit's own welcome would ask a server on the internet for our external address.
    shared = address in ("0.0.0.0", "::")
    url = _url("127.0.0.1" if shared else address)
    for_others = f", and for others at {_url(socket.gethostname())}" if shared else ""
    print(f"instnorm is running at {url}{for_others}", flush=True)
    if not st.get_option("server.headless"):
        Thread(target=webbrowser.open, args=[url], daemon=True).start()
    expiry = asyncio.create_task(_expire(60 * (memory.setting(KEEP_VARIABLE, "minutes") or 60)))
    yield
    expiry.cancel()


def _url(host: str) -> str:
    scheme = "https" if st.get_option("server.sslCertFile") else "http"
    host = f"[{host}]" if ":" in host else host
    base = st.get_option("server.baseUrlPath").strip("/")
    page = "layers" if captures.EXPECTED in shelf.launched else ""
    return f"{scheme}://{host}:{st.get_option('server.port')}/{posixpath.join(base, page)}"


async def _expire(keep_seconds: float) -> None:
    """Free what absent visitors left. Streamlit would do so only when another visitor arrives."""
    tab_seconds = min(_TAB_SECONDS, keep_seconds)
    while True:
        await asyncio.sleep(interval := tab_seconds / 4)
        closed = _close_tabs(tab_seconds)
        # A browser was last seen up to one interval before it left.
        if _drop_uploads(keep_seconds + interval) or closed:
            gc.collect()


def _close_tabs(away_seconds: float) -> bool:
    runtime, now, before = st.runtime.get_instance(), time.monotonic(), len(state.tabs)
    for session, tab in list(state.tabs.items()):
        if runtime.is_active_session(session):
            tab.last_seen = tab.browser.last_seen = now
        elif now - tab.last_seen > away_seconds:
            runtime.close_session(session)
            state.tabs.pop(session).holder.empty()
    return len(state.tabs) < before


def _drop_uploads(away_seconds: float) -> bool:
    dropped = False
    for cookie, browser in list(state.browsers.items()):
        if time.monotonic() - browser.last_seen > away_seconds:
            names = {u.id: u.name for shelf in browser.uploads.values() for u in shelf}
            browser.expired |= names
            browser.uploads.clear()
            dropped |= bool(names)
            if not browser.expired:
                del state.browsers[cookie]
    return dropped

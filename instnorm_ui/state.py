"""A visitor's state. All of it is here, in three lifetimes.

The link holds every setting, and the browser's record holds the uploads. A tab and a run hold only
what can be rebuilt from those two, which is why a reload or a lost connection loses nothing.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, TypeVar

import streamlit as st
from streamlit.navigation.page import Page
from streamlit.runtime.scriptrunner import ScriptRunContext, get_script_run_ctx

from instnorm_core.plotting.document import Document
from instnorm_ui.memory import CaseHolder
from instnorm_ui.uploads import Upload

COOKIE = "instnorm_browser"
Result = TypeVar("Result")


@dataclass
class Browser:
    """What all the tabs of one browser share. Keys name the shelves."""

    uploads: defaultdict[str, list[Upload[Any]]] = field(default_factory=lambda: defaultdict(list))
    expired: dict[str, str] = field(default_factory=dict)  # File names, by their uploads' ids.
    last_seen: float = field(default_factory=time.monotonic)


@dataclass
class Link:
    """The values of the controls that have been set, as the text that the URL has for them."""

    values: dict[str, str] = field(default_factory=dict)
    unchecked: set[str] = field(
        default_factory=set
    )  # Keys that a URL gave and no control has read.
    # The address bar's query, last, after those that our own changes have replaced.
    queries: deque[dict[str, str]] = field(default_factory=lambda: deque(maxlen=20))
    changed: bool = False  # Whether the address bar is behind.
    page: str | None = None  # Streamlit's hash of the page that the last run was asked for.


@dataclass
class PageRun:
    """What one run of a page has drawn, which is what Share offers."""

    pages: dict[str, Page] = field(default_factory=dict)  # By their URL paths.
    shown: Document = field(default_factory=Document)
    facts: dict[str, str] = field(default_factory=dict)  # What it was computed on.
    downloads: dict[str, tuple[str, Callable[[], Any]]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    uses_uploads: bool = False
    cleanup: ExitStack = field(default_factory=ExitStack)


@dataclass
class Tab:
    browser: Browser
    link: Link = field(default_factory=Link)
    run: PageRun = field(default_factory=PageRun)
    holder: CaseHolder = field(default_factory=CaseHolder)
    refusals: dict[str, str] = field(default_factory=dict)  # Why a shelf refused its last file.
    received: int = 0  # How many files it has uploaded.
    removed_at: float = 0.0  # When it last removed one.
    results: dict[str, tuple[object, Any]] = field(default_factory=dict)
    acting: Lock = field(default_factory=Lock)  # Held by an action, so that later runs wait for it.
    last_seen: float = field(default_factory=time.monotonic)

    def keep(self, name: str, inputs: object, compute: Callable[[], Result]) -> Result:
        """A small result, which is computed again only when its inputs differ from last time."""
        if name not in self.results or self.results[name][0] != inputs:
            self.results[name] = inputs, compute()
        return self.results[name][1]  # type: ignore[no-any-return]


browsers: dict[str, Browser] = {}  # By their cookies.
tabs: dict[str, Tab] = {}  # By Streamlit's session ids.
_actor: ContextVar[Tab | None] = ContextVar("actor", default=None)


def tab() -> Tab:
    """The running tab. Asking for it also lets Streamlit stop a run that a newer one replaces."""
    if actor := _actor.get():
        return actor
    if "tab" not in st.session_state:
        session = context().session_id
        cookie = st.context.cookies.get(COOKIE)
        browser = browsers.setdefault(cookie or session, Browser())
        browser.last_seen = time.monotonic()
        st.session_state.tab = tabs[session] = Tab(browser)
    return st.session_state.tab  # type: ignore[no-any-return]


def action(callback: Callable[[], object]) -> Callable[[], None]:
    """A widget's callback that always finishes.

    Otherwise the visitor's next click stops it wherever it touches `st.session_state`, and it is
    never called again, so that the value or the upload is lost.
    """
    actor = tab()

    def act() -> None:
        with actor.acting:
            token = _actor.set(actor)
            try:
                callback()
            finally:
                _actor.reset(token)

    return act


def widget_value(key: str) -> Any:
    """For an action: unlike `st.session_state[key]`, this can't stop the run."""
    return context().session_state.filtered_state.get(key)


def context() -> ScriptRunContext:
    running = get_script_run_ctx()
    assert running, "Only a page or one of its callbacks has a tab."
    return running

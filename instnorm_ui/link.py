"""Widgets that live in the URL, and a warning when a link asks for a value that they refuse."""

import math
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_ui.text import plain

Value = TypeVar("Value")


def open_link() -> None:
    """Remember what the link asked for. Streamlit drops invalid values without a word."""
    st.session_state.setdefault("link_asked", st.query_params.to_dict())
    st.session_state.setdefault("link_values", {})
    st.session_state.setdefault("link_pending", {})
    st.session_state.update(link_refused=[], link_uploads=False)
    if unreadable := [
        key for key, text in st.query_params.items() if not math.isfinite(_number(text) or 0)
    ]:
        for key in unreadable:  # A number field fails on these before it checks its range.
            del st.query_params[key]
        st.rerun()


def bound(widget: Callable[..., Value], label: str, key: str, **options: Any) -> Value:
    """A widget whose value is the URL's `key`."""
    if key in st.session_state.link_pending:
        st.session_state[key] = st.session_state.link_pending.pop(key)
    value = widget(label, key=key, bind="query-params", **options)
    st.session_state.link_values[key] = value
    asked = st.session_state.link_asked.pop(key, None)
    if asked is not None and not _same(asked, value):
        refuse(
            f"The link's {key}={asked[:40]} isn't valid: {_rule(value, options)}. "
            f"Using {value} instead."
        )
    return value


def choice(
    label: str, key: str, options: list[str], default: str | None = None, **more: Any
) -> str:
    """One of a few options, all in view."""
    default = default or options[0]
    return str(
        bound(
            st.segmented_control,
            label,
            key,
            options=options,
            default=default,
            required=True,
            **more,
        )
    )


def folded(label: str, key: str) -> DeltaGenerator | None:
    """An expander, or None while it is closed, so that its contents cost nothing until then."""
    section = st.expander(label, key=key, on_change="rerun", bind="query-params")
    return section if section.open else None


def values() -> dict[str, Any]:
    """The last value of every bound widget that this visitor has seen."""
    return dict(st.session_state.link_values)


def put(new: dict[str, Any]) -> None:
    """Set bound widgets, each when it is next drawn: one that is hidden would lose the value."""
    st.session_state.link_pending.update(new)
    st.session_state.link_values.update(new)


def reset(key: str) -> None:
    """Forget a bound widget's value, so that it starts from its default."""
    state = st.session_state
    for values in (state, state.link_values, state.link_pending):
        values.pop(key, None)


def current_url(also: dict[str, object]) -> str:
    query = urlencode(also | st.query_params.to_dict())
    return f"{st.context.url}?{query}" if query else str(st.context.url)


def mark_upload() -> None:
    """Note that this view shows an uploaded file, which no link can carry."""
    st.session_state.link_uploads = True


def uses_uploads() -> bool:
    return bool(st.session_state.link_uploads)


def refuse(sentence: str) -> None:
    st.session_state.link_refused.append(sentence)


def refusals() -> str:
    """Markdown about this run's refused values."""
    return "  \n".join(map(plain, st.session_state.link_refused))


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _same(asked: str, value: object) -> bool:
    if isinstance(value, bool):
        return asked.lower() == str(value).lower()
    return value in (asked, _number(asked))


def _rule(value: object, options: dict[str, Any]) -> str:
    if "options" in options:
        return "it takes one of " + ", ".join(map(str, options["options"]))
    if isinstance(value, bool):
        return "it takes true or false"
    if isinstance(value, str):
        return "numbers must be finite"
    kind = "a whole number" if isinstance(value, int) else "a number"
    return f"it takes {kind} from {options['min_value']:,} to {options['max_value']:,}"

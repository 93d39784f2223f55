"""Controls that live in the URL.

Streamlit can bind a widget to the URL too, but it makes a history entry for each value that code
sets, and forgets a value while its widget is hidden. So widgets show `Link.values`, and the URL is
written once, at the end of a run.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from instnorm_core.wording import listed
from instnorm_ui.state import action, context, tab, widget_value
from instnorm_ui.text import notice

Value = TypeVar("Value")


def read_url() -> None:
    """Take the values from the URL if the visitor has gone to it. Call it before st.navigation."""
    link, query = tab().link, st.query_params.to_dict()
    left, link.page = link.page, context().pages_manager.intended_page_script_hash
    if link.queries and not context().is_history_navigation:
        if query == link.queries[-1]:
            return
        if not query:  # The page menu drops the query. Put back now, it joins the same entry.
            st.query_params.from_dict(link.queries[-1])
            return
        if query in link.queries and left == link.page:  # It was sent before ours had arrived.
            return
    link.values, link.unchecked, link.changed = dict(query), set(query), False
    link.queries.clear()
    link.queries.append(query)


def write_url() -> None:
    """Make one history entry for all that has changed, but none after Back, which it would undo."""
    link = tab().link
    if link.changed and link.values != link.queries[-1] and not context().is_history_navigation:
        st.query_params.from_dict(link.values)
        link.queries.append(dict(link.values))
    link.changed = False


def get(key: str, default: str | None = None) -> str | None:
    """A value as the link has it, unchecked."""
    return tab().link.values.get(key, default)


def put(values: Mapping[str, object]) -> None:
    """Set controls, whether they are in view or not. None stands for a control's default."""
    link = tab().link
    for key, value in values.items():
        link.unchecked.discard(key)
        if value is None:
            link.values.pop(key, None)
        else:
            link.values[key] = as_text(value)
    link.changed = True


def bound(widget: Callable[..., Value], label: str, key: str, **options: Any) -> Value:
    """Draw a widget whose value is the link's `key`. Its `on_change` takes no arguments."""
    choices, on_change = options.get("options"), options.pop("on_change", lambda: None)
    default = options.get("value", options.get("default"))
    if default is None:
        default = choices[options.get("index", 0)] if choices else options.get("min_value", False)

    def changed() -> None:
        put({key: widget_value(key)})
        on_change()

    value = checked(key, default, choices, options.get("min_value"), options.get("max_value"))
    if st.session_state.get(key, value) != value:
        st.session_state[key] = value
    # On another page Streamlit makes the widget anew, so it must also start from that value.
    [start] = signature(widget).parameters.keys() & {"value", "default", "index", "expanded"}
    options[start] = options["options"].index(value) if start == "index" else value
    return widget(label, key=key, on_change=action(changed), **options)


def choice(
    label: str, key: str, options: list[str], default: str | None = None, **more: Any
) -> str:
    """One of a few options, all in view."""
    more |= {"options": options, "default": default or options[0], "required": True}
    return str(bound(st.segmented_control, label, key, **more))


def folded(label: str, key: str) -> DeltaGenerator | None:
    """An expander, or None while it is closed, so that its contents cost nothing until then."""
    section = bound(st.expander, label, key)
    return section if section.open else None


def checked(key: str, default: Any, choices: Any = None, low: Any = None, high: Any = None) -> Any:
    """The link's value, of the default's type, if it is among `choices` or from `low` to `high`.

    An invalid one in a URL gets a notice. One that another control has made invalid, as a smaller C
    does to the picked channel, quietly moves to the nearest that is valid.
    """
    link = tab().link
    if (text := link.values.get(key)) is None:
        return default
    from_url = key in link.unchecked
    link.unchecked.discard(key)
    value, rule = _parse(text, default, choices, low, high)
    if value is not None:
        return value
    if from_url:
        del link.values[key]
        notice(f"The link's {key}={text[:40]} isn't valid: {rule}. Using {default} instead.")
        return default
    too_high = high is not None and (_number(text) or 0) > high
    put({key: high if too_high and high != default else None})
    return high if too_high else default


def page_link(label: str, path: str, values: Mapping[str, object], **options: Any) -> None:
    """A link that opens the page at `path` with these values in place of the current ones."""
    query = {key: as_text(value) for key, value in values.items() if value is not None}
    # An empty query would be taken for the page menu's, which keeps the current values.
    st.page_link(tab().run.pages[path], label=label, query_params=query or {"seed": "0"}, **options)


def values() -> dict[str, str]:
    return dict(tab().link.values)


def current_url() -> str:
    return f"{st.context.url}?{urlencode(values())}".removesuffix("?")


def as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parse(text: str, default: Any, choices: Any, low: Any, high: Any) -> tuple[Any, str]:
    """The value that `text` stands for, or None, and the rule that it must follow."""
    number = _number(text)
    if choices is not None:
        matches = (c for c in choices if as_text(c) == text or (number is not None and c == number))
        return next(matches, None), f"it takes one of {listed([*map(as_text, choices)], 20)}"
    if isinstance(default, bool):
        return {"true": True, "false": False}.get(text.lower()), "it takes true or false"
    if isinstance(default, str):
        return text, ""
    kind = type(default)
    valid = number is not None and low <= number <= high and kind(number) == number
    rule = f"it takes a {'whole number' if kind is int else 'number'} from {low:,} to {high:,}"
    return kind(number) if valid else None, rule


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None

"""What a page says. Each function draws in the current container, and adds to the page's report."""

from collections.abc import Sequence
from typing import Literal

import streamlit as st

from instnorm_core.markup import code_block, markdown_table, plain
from instnorm_core.plotting.document import Picture
from instnorm_ui.state import tab

Tone = Literal["success", "info", "warning", "error"]
_ICONS = {"success": "check_circle", "info": "info", "warning": "warning", "error": "error"}


def title(text: str) -> None:
    st.subheader(text, anchor=False)
    tab().run.shown.append(f"## {text}")


def say(markdown: str, width: Literal["stretch", "content", "auto"] = "auto") -> None:
    """Markdown. A user's words in it must have gone through `plain`."""
    st.markdown(markdown, anchors=False, width=width)
    tab().run.shown.append(markdown)


def verdict(tone: Tone, markdown: str, icon: str | None = None) -> None:
    """Markdown in a coloured box. `icon` is the name of a Material symbol."""
    getattr(st, tone)(markdown, icon=f":material/{icon or _ICONS[tone]}:")
    tab().run.shown.append(markdown)


def show_error(error: Exception | str) -> None:
    verdict("error", plain(str(error)))


def notice(sentence: str) -> None:
    """Say at the top of the page that it shows something other than what the link asks for."""
    if (text := plain(sentence)) not in tab().run.notices:
        tab().run.notices.append(text)


def note(*sentences: str) -> None:
    """A caption of those sentences that aren't empty. They stay text."""
    tab().run.shown.append(caption(*sentences))


def caption(*sentences: str) -> str:
    """A note about a control, which the report leaves out. Returns its Markdown."""
    if text := plain(" ".join(filter(None, sentences))):
        st.caption(text)
    else:
        st.empty()  # Holds the place, or the charts below would be mounted anew.
    return text


def table(rows: list[dict[str, str]]) -> None:
    say(markdown_table(rows))


def code(text: str, language: str | None = "python", *, wrap_lines: bool = False) -> None:
    st.code(text, language, wrap_lines=wrap_lines)
    tab().run.shown.append(code_block(text))


def pictures(row: Sequence[Picture], *, captioned: bool = False) -> None:
    """Pictures side by side, at any width. A caption that isn't shown is the alternative text."""
    for column, (jpeg, name) in zip(
        st.columns(len(row), gap="xsmall", wrap=False), row, strict=True
    ):
        column.image(jpeg, plain(name) if captioned else None, width="stretch", alt=name)
    tab().run.shown.append(list(row))

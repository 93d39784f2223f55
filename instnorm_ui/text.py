"""Text that may hold a user's words, such as a file name, shown as text."""

import re

import streamlit as st

# Streamlit reads links, images, emoji and arrows even out of escaped Markdown, but not out of code.
_MARKUP = re.compile(r"[][<>*`$~\\&#@{}|]|:.|www\.|--|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)


def plain(text: str) -> str:
    """Markdown that displays `text` as it is."""

    def word(text: str) -> str:
        if not _MARKUP.search(text):
            return text
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text} {fence}"

    return " ".join(map(word, text.split()))


def show_error(error: Exception | str) -> None:
    st.error(plain(str(error)), icon=":material/error:")


def note(*sentences: str) -> None:
    """A caption of those sentences that aren't empty."""
    if text := " ".join(filter(None, sentences)):
        st.caption(plain(text))
    else:
        st.empty()  # Holds the place, or the charts below would be mounted anew.


def markdown_table(rows: list[dict[str, str]]) -> str:
    """A small table, which draws much faster as Markdown than as a dataframe."""
    header = list(rows[0])
    cells = ([plain(cell).replace("|", r"\|") for cell in row.values()] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["-"] * len(header), *cells))

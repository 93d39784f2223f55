"""Markdown for text that may hold a user's words, such as a file name, which must stay text."""

import re

# Streamlit reads links, images, emoji and arrows even out of escaped Markdown, but not out of code.
_MARKUP = re.compile(r"[][<>*`$~\\&#@{}|]|:.|www\.|--|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)


def plain(text: str) -> str:
    """Markdown that displays `text` as it is."""

    def word(text: str) -> str:
        if not _MARKUP.search(text):
            return text
        fence = _fence(text, 1)
        return f"{fence} {text} {fence}"

    return " ".join(map(word, text.split()))


def code_block(code: str) -> str:
    fence = _fence(code, 3)
    return f"{fence}\n{code}\n{fence}"


def markdown_table(rows: list[dict[str, str]]) -> str:
    """A small table, which draws much faster as Markdown than as a dataframe."""
    header = list(rows[0])
    cells = ([plain(cell).replace("|", r"\|") for cell in row.values()] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["-"] * len(header), *cells))


def _fence(text: str, shortest: int) -> str:
    """More backticks than `text` has in a row."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])

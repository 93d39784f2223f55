"""Text, figures and pictures away from the dashboard: in a notebook, or in one HTML file."""

import base64
import re
from html import escape
from typing import NamedTuple

import plotly.graph_objects as go
from markdown_it import MarkdownIt
from plotly.offline import get_plotlyjs

from instnorm_core.plotting.style import Figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #24292f; max-width: 1100px; margin: 2rem auto;
  padding: 0 1rem }
section { display: grid; gap: 12px 24px;
  grid-template-columns: repeat(auto-fit, minmax(min(100%, 240px), 1fr)) }
section > * { min-width: 0; margin: 0 }
img { max-width: 100% }
pre { background: #f6f8fa; padding: 1rem; overflow-x: auto }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0 }
td, th { border-bottom: 1px solid #d8dee4; padding: 0.3rem 1.5rem 0.3rem 0; text-align: left }
"""
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink"])
# Streamlit's own colours and badges, or else code, inside which they are a user's words.
_COLOURED = re.compile(r"(`+).*?\1|:(?:gray|orange|red|green|blue)(-badge)?\[([^]]*)\]", re.DOTALL)


class Picture(NamedTuple):
    jpeg: bytes
    caption: str


class Document(list[str | list[Figure] | list[Picture]]):
    """Blocks from top to bottom. Each is Markdown, a row of figures, or a row of pictures."""

    def html(self) -> str:
        """A page that needs no network, since plotly.js is inside it."""
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width"><title>instnorm report</title>'
            f"<style>{_STYLE}</style><script>{get_plotlyjs()}</script>"
        )
        blocks = (
            _html(block)
            if isinstance(block, str)
            else f"<section>{''.join(map(_html, block))}</section>"
            for block in self
        )
        return "\n".join([head, *blocks, "</html>"])

    def display(self) -> None:
        """Draw it in the running notebook."""
        from IPython.display import HTML, display

        for block in self:
            for part in [block] if isinstance(block, str) else block:
                display(plotly_figure(part) if isinstance(part, dict) else HTML(_html(part)))


class Drawn:
    """A result that a notebook draws, where other places print it."""

    def document(self) -> Document:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        self.document().display()


def plotly_figure(figure: Figure) -> go.Figure:
    """Away from the dashboard there is no theme to follow, so a figure gets a white background."""
    return go.Figure(
        figure | {"layout": figure["layout"] | {"template": {}, "paper_bgcolor": "white"}}
    )


def _uncoloured(found: re.Match[str]) -> str:
    is_code, is_badge, text = found.groups()
    return found[0] if is_code else f"`{text}`" if is_badge else text


def _html(part: str | Figure | Picture) -> str:
    if isinstance(part, str):
        text = _COLOURED.sub(_uncoloured, part)
        return str(_MARKDOWN.render(text))
    if isinstance(part, Picture):
        source = f"data:image/jpeg;base64,{base64.b64encode(part.jpeg).decode()}"
        caption = f"<figcaption>{escape(part.caption)}</figcaption>"
        return f'<figure><img src="{source}" alt="">{caption}</figure>'
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displaylogo": False}}
    return str(plotly_figure(part).to_html(**options))

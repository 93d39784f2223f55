"""The dashboard's main figures, away from the dashboard: in a notebook, or in one HTML file."""

from html import escape
from importlib.metadata import version
from typing import NamedTuple, Unpack

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs
from torch import Tensor

from instnorm_core.features.distributions import stages as distributions
from instnorm_core.features.distributions.figures import (
    collapse_chart,
    eps_chart,
    pooled_pair,
    ridgeline_pair,
)
from instnorm_core.features.groups.figures import statistics_maps
from instnorm_core.features.groups.statistics import overview
from instnorm_core.features.match.agreement import agreement, error_map
from instnorm_core.features.match.figures import error_group_map, error_histogram
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.thumbnails import thumbnails
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Options
from instnorm_core.plotting.sheet import GRID_VALUES, sheet_figures
from instnorm_core.plotting.style import Figure
from instnorm_core.wording import count, listed, number

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #24292f; max-width: 1100px; margin: 2rem auto;
  padding: 0 1rem }
section { display: grid; gap: 12px 24px;
  grid-template-columns: repeat(auto-fit, minmax(min(100%, 380px), 1fr)) }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0 }
td, th { border-bottom: 1px solid #d8dee4; padding: 0.3rem 1.5rem 0.3rem 0; text-align: left }
"""


class _Row(NamedTuple):
    """Two named figures and what they say, under a heading if they start a topic."""

    heading: str
    names: tuple[str, str]
    figures: list[Figure]
    sentences: list[str]


def plot(x: Array | Tensor, **options: Unpack[Options]) -> dict[str, go.Figure]:
    """The figures of the Groups, Distributions and Match pages, by name."""
    case = Case.of(x, **options)
    return {
        name: _plotly(figure)
        for row in _rows(case, Pick())
        for name, figure in zip(row.names, row.figures, strict=True)
    }


def html_report(case: Case, source: str, pick: Pick) -> str:
    """A page that needs no network: plotly.js is inside it. `source` says what the data are."""
    match, layout = agreement(case), case.layout
    settings = {
        "data": source,
        "layer": f"torch.nn.{layout.torch_class}",
        "input": str(layout),
        "groups": f"{count(layout.groups, 'group')} of {count(layout.group_size, 'value')}",
        "dtype": match.dtype,
        "device": match.device,
        "ε": number(case.eps, 7),
        **{
            name: listed([number(value, 5) for value in values.flat])
            for name, values in case.parameters.items()
        },
        "versions": ", ".join(
            f"{name} {version(name)}" for name in ("torch", "numpy", "numba", "plotly")
        ),
    }
    errors = match.table()
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width"><title>instnorm report</title>',
        f"<style>{_STYLE}</style><script>{get_plotlyjs()}</script>",
        "<h1>Instance Normalization report</h1>",
        f"<p><b>{escape(match.sentence)}</b> {escape(match.reason)}</p>",
        _table([list(errors[0]), *(list(row.values()) for row in errors)]),
        _table([["setting", "value"], *map(list, settings.items())]),
    ]
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displaylogo": False}}
    for row in _rows(case, pick):
        charts = "".join(_plotly(figure).to_html(**options) for figure in row.figures)
        parts.append(f"<h2>{row.heading}</h2>" if row.heading else "")
        parts.append(f"<section>{charts}</section><p>{escape(' '.join(row.sentences))}</p>")
    return "\n".join([*parts, "</html>"])


def _rows(case: Case, pick: Pick) -> list[_Row]:
    match, errors = agreement(case), error_map(case)
    layout, window = case.layout, Window.around(case.layout, pick)
    grid, statistics = thumbnails(case, window, GRID_VALUES), overview(case)
    ridges = [distributions.ridges(case, window, stage) for stage in ("raw", "affine")]
    before, after = (distributions.pooled(case, stage) for stage in ("raw", "affine"))
    moved, effect = (
        distributions.collapse(case, window, "affine"),
        distributions.eps_effect(case, window),
    )
    return [
        _Row("Groups", ("before", "after"), sheet_figures(grid), [window.omission, grid.omission]),
        _Row(
            "",
            ("mean", "std"),
            statistics_maps(statistics),
            [statistics.sentence, statistics.mean.omission],
        ),
        _Row(
            "Distributions",
            ("ridges_before", "ridges_after"),
            ridgeline_pair(ridges[0], ridges[1], "affine"),
            [ridges[0].omission],
        ),
        _Row(
            "",
            ("histogram_before", "histogram_after"),
            pooled_pair(before, after, "affine"),
            [distributions.pooled_sentence(before, after)],
        ),
        _Row(
            "",
            ("collapse", "eps"),
            [collapse_chart(moved, layout), eps_chart(effect, layout)],
            [moved.sentence, effect.sentence, moved.omission],
        ),
        _Row(
            "Match",
            ("errors", "error_map"),
            [error_histogram(match), error_group_map(errors)],
            [match.sentence, errors.omission],
        ),
    ]


def _plotly(figure: Figure) -> go.Figure:
    """Away from the dashboard there is no theme to follow, so figures get a white sheet."""
    return go.Figure(
        figure | {"layout": figure["layout"] | {"template": {}, "paper_bgcolor": "white"}}
    )


def _table(rows: list[list[str]]) -> str:
    tags = ["th"] + ["td"] * (len(rows) - 1)
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(tags, rows, strict=True)
    )
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"

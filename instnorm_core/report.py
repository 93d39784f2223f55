"""The dashboard's main figures, for a notebook."""

from typing import NamedTuple, Unpack

import plotly.graph_objects as go
from torch import Tensor

from instnorm_core.features.distributions import stages as distributions
from instnorm_core.features.distributions.figures import (
    collapse_chart,
    eps_chart,
    pooled_pair,
    ridgeline_pair,
)
from instnorm_core.features.groups.figures import statistics_maps
from instnorm_core.features.groups.sheet import sheet, sheet_figures
from instnorm_core.features.groups.statistics import overview, spoilage
from instnorm_core.features.match.agreement import agreement
from instnorm_core.kernels.formats import Array
from instnorm_core.markup import plain
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Options
from instnorm_core.plotting.document import Document, Drawn, plotly_figure
from instnorm_core.plotting.style import Figure


class _Row(NamedTuple):
    """Two named figures and what they say, under a heading if they start a topic."""

    heading: str
    names: tuple[str, str]
    figures: list[Figure]
    sentences: list[str]


class Figures(Drawn, dict[str, go.Figure]):
    """plotly figures by name. A notebook draws them all, with the sentences that explain them."""

    def __init__(self, rows: list[_Row]) -> None:
        self._rows = rows
        for row in rows:
            self.update(zip(row.names, map(plotly_figure, row.figures), strict=True))

    def document(self) -> Document:
        document = Document()
        for row in self._rows:
            document += [f"### {row.heading}"] if row.heading else []
            document += [row.figures, plain(" ".join(row.sentences))]
        return document


def plot(x: Array | Tensor, **options: Unpack[Options]) -> Figures:
    """The main figures of the Groups, Distributions and Match pages, as a dictionary.

    Args:
        x: The input, as for `instance_norm`.
        options: Those of `instance_norm`.
    """
    return Figures(_rows(Case.of(x, **options)))


def _rows(case: Case) -> list[_Row]:
    match, pick = agreement(case), Pick.usual(case.layout)
    layout, window = case.layout, Window.around(case.layout, pick)
    (pictures, remarks), statistics = sheet_figures(sheet(case, pick)), overview(case)
    ridges = {stage: distributions.ridges(case, window, stage) for stage in ("raw", "affine")}
    before, after = (distributions.pooled(case, stage) for stage in ("raw", "affine"))
    moved, effect = (
        distributions.collapse(case, window, "affine"),
        distributions.eps_effect(case, window),
    )
    return [
        _Row("Groups", ("before", "after"), pictures, [remarks, spoilage(case)]),
        _Row(
            "",
            ("mean", "std"),
            statistics_maps(statistics),
            [statistics.sentence, statistics.mean.omission],
        ),
        _Row(
            "Distributions",
            ("ridges_before", "ridges_after"),
            ridgeline_pair(ridges, "affine"),
            [ridges["raw"].omission],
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
            match.figures(),
            [match.sentence, match.error_map.omission],
        ),
    ]

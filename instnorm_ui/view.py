"""What a page draws: the sidebar's settings, the case built from them, and the picked group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from instnorm_core.data.generated import PHOTOS
from instnorm_core.data.photos import CREDIT_LINE
from instnorm_core.data.settings import Settings
from instnorm_core.measure.thumbnails import Thumbnails
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.sheet import value_at
from instnorm_core.plotting.style import Figure
from instnorm_ui.chart import MIN_WIDTH, charts
from instnorm_ui.memory import own_slot
from instnorm_ui.text import note


@dataclass(frozen=True)
class View:
    settings: Settings
    pick: Pick

    @property
    def layout(self) -> Layout:
        return self.settings.source.layout

    @property
    def window(self) -> Window:
        return Window.around(self.layout, self.pick)

    @property
    def case(self) -> Case:
        """Built on first use. A session keeps one, and its tensor outlives a change of ε."""
        return own_slot().case(self.settings)

    def charts(
        self,
        key: str,
        figures: Sequence[Figure],
        *,
        zoom: object = None,
        thumbnails: Thumbnails | None = None,
        min_width: int = MIN_WIDTH,
    ) -> None:
        """Charts in which a click picks a group or, among `thumbnails`, a value.

        Zoom outlasts a new seed or ε, but not other data or a change of `zoom`.
        """

        def pick(click: dict[str, Any]) -> None:
            st.session_state.update(sample=click["sample"], channel=click["channel"])
            if thumbnails:
                st.session_state.value = value_at(thumbnails, *click["within"])

        source = self.settings.source
        revision = hash((source.data, source.layout, thumbnails and thumbnails.window, zoom))
        charts(key, figures, min_width=min_width, revision=revision, pick=self.pick, on_click=pick)

    def heading(self, title: str, lead: str, *, own_statistics: bool = False) -> None:
        """The page's question, its answer, and what it was computed on."""
        source = self.settings.source
        st.subheader(title, anchor=False)
        facts: tuple[str, ...] = (
            f"torch.nn.{self.layout.torch_class}",
            str(self.layout),
            source.dtype,
            f"ran on {source.device}",
        )
        if self.settings.layer.applied_running:
            facts += (
                "its running statistics set aside"
                if own_statistics
                else "eval mode: running statistics",
            )
        st.markdown(f"{lead}  \n" + " ".join(f":gray-badge[{fact}]" for fact in facts))

    def credit(self) -> None:
        if self.settings.source.data == PHOTOS:
            note(CREDIT_LINE)


def current() -> View:
    """This run's view, for a page script."""
    return st.session_state.view  # type: ignore[no-any-return]

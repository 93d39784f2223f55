"""What a page draws: the sidebar's settings, the case built from them, and the picked group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from instnorm_core.data.files import Loaded
from instnorm_core.data.generated import PHOTOS
from instnorm_core.data.photos import CREDIT_LINE
from instnorm_core.data.settings import Settings
from instnorm_core.measure.exports import TENSORS_FILE, statistics_file, tensors_file
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.style import Figure
from instnorm_core.wording import listed, number
from instnorm_ui import link
from instnorm_ui.chart import MIN_WIDTH, charts
from instnorm_ui.memory import CaseHolder
from instnorm_ui.share import offer
from instnorm_ui.state import tab
from instnorm_ui.text import note, say, title


@dataclass(frozen=True)
class View:
    settings: Settings
    pick: Pick
    holder: CaseHolder

    @classmethod
    def of(cls, settings: Settings, pick: Pick) -> "View":
        """Make these settings what the page computes on. A run does this once at most."""
        run, source = tab().run, settings.source
        view = cls(settings, pick, tab().holder)
        run.cleanup.enter_context(view.holder.turn(source.peak_bytes, tab))
        if source.data == PHOTOS:
            run.cleanup.callback(note, CREDIT_LINE)
        data = source.data
        run.facts |= {
            "data": " ".join([f"{data.name}.", *data.notes])
            if isinstance(data, Loaded)
            else f"{data}, seed {source.seed}",
            "input": str(source.layout),
            "dtype": source.dtype,
            "device": source.device,
            **describe_layer(settings.layer),
        }
        offer("Tensors and statistics", TENSORS_FILE, lambda: tensors_file(view.case))
        offer(
            "Statistics of every group", "instnorm-groups.csv", lambda: statistics_file(view.case)
        )
        return view

    @property
    def layout(self) -> Layout:
        return self.settings.source.layout

    @property
    def window(self) -> Window:
        return Window.around(self.layout, self.pick)

    @property
    def case(self) -> Case:
        """Built on first use. A tab keeps one, and its tensor outlives a change of ε."""
        return self.holder.case(self.settings)

    def charts(
        self,
        key: str,
        figures: Sequence[Figure],
        *,
        zoom: object = None,
        min_width: int = MIN_WIDTH,
    ) -> None:
        """Charts in which a click picks a group and, where a figure shows values, a value.

        Zoom outlasts a new seed or ε, but not other data or a change of `zoom`.
        """
        source = self.settings.source
        revision = hash((source.data, source.layout, zoom))
        charts(
            key, figures, min_width=min_width, revision=revision, pick=self.pick, on_click=link.put
        )

    def heading(self, question: str, lead: str, *, own_statistics: bool = False) -> None:
        """The page's question, its answer, and what it was computed on."""
        source = self.settings.source
        title(question)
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
        say(f"{lead}  \n" + " ".join(f":gray-badge[{fact}]" for fact in facts))


def describe_layer(layer: Layer) -> dict[str, str]:
    """The settings that a layer uses, by name, for reading."""
    mean, var = layer.applied_running or (None, None)
    arrays = {"γ": layer.weight, "β": layer.bias, "running mean": mean, "running variance": var}
    return {"ε": number(layer.eps, 7)} | {
        name: listed([number(value, 5) for value in np.ravel(values)], 6)
        for name, values in arrays.items()
        if values is not None
    }

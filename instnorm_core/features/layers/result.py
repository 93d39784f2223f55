"""The result of comparing two runs: its answer in values, in words and as a table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from instnorm_core.features.layers.figures import comparison_charts
from instnorm_core.features.layers.judging import MOST_GROWTH, Drift, LayerComparison, Place
from instnorm_core.markup import markdown_table, plain
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.wording import NAME_IN_SENTENCE, count, listed, number, shortened

if TYPE_CHECKING:
    from pandas import DataFrame

_AMPLIFIES = 2  # A layer that multiplies an error by less than this isn't worth naming.
_MOST_NAMED = 3


@dataclass(frozen=True, repr=False)
class RunComparison(Drawn):
    """Two runs of a model, layer by layer. It is true only if they agree.

    Attributes:
        layers: Each pair of layers, in the order of the expected run.
        unpaired_expected: The names of the expected run's layers that have no partner.
        unpaired_got: The same for the other run.
        output_error: The largest relative error among the models' own outputs. It is infinite if
            their shapes differ, and None if they can't be compared.
        non_finite_outputs: Whether those outputs hold a NaN or an infinity.
        unpaired_outputs: How many of those outputs have no partner.
        drift: What rounding alone may have done by the end of the runs.
    """

    layers: tuple[LayerComparison, ...]
    unpaired_expected: tuple[str, ...]
    unpaired_got: tuple[str, ...]
    output_error: float | None
    unpaired_outputs: int
    non_finite_outputs: bool
    drift: Drift

    @property
    def fault(self) -> LayerComparison | None:
        """The first layer at which the runs part."""
        return next((layer for layer in self.layers if layer.where), None)

    @property
    def first(self) -> str | None:
        """That layer's name in the expected run."""
        return self.fault.name if self.fault else None

    @property
    def where(self) -> Place | None:
        """Whether the runs part "inside" that layer, "before" it, or "after" the last layer."""
        if self.fault:
            return self.fault.where
        return "after" if (self.output_error or 0) > self.drift.allowed_at_end else None

    @property
    def causes(self) -> tuple[str, ...]:
        """The causes of a fault inside that layer, by the names that `diagnose` gives them."""
        return self.fault.causes if self.fault and self.where == "inside" else ()

    @property
    def same_size(self) -> bool:
        """Whether values were compared in every pair, rather than only statistics in some."""
        return all(layer.same_size for layer in self.layers)

    @property
    def _ending_elsewhere(self) -> list[str]:
        """The layers whose outputs aren't the same step of the model in both runs."""
        return [one.name for one in self.layers if one.same_size and math.isnan(one.output)]

    def __bool__(self) -> bool:
        # Only the models' outputs can vouch for a layer whose own output has no partner.
        unchecked = self.unpaired_expected or self.unpaired_got or self._ending_elsewhere
        return not (self.where or (unchecked and self.output_error is None))

    @property
    def headline(self) -> str:
        """The answer in one sentence."""
        if fault := self.fault:
            if fault.where == "before" and not fault.same_size:
                return f"The statistics first move at {_named(fault.name)}."
            return f"The runs first part {fault.where} {_named(fault.name)}."
        paired = count(len(self.layers), "layer")
        if self.where:
            return f"The runs agree in {paired}, but the models' outputs differ."
        if not self:
            return f"The runs agree in {paired}, but others couldn't be compared."
        return f"The {'runs' if self.same_size else 'statistics'} agree in {paired}."

    @property
    def reason(self) -> str:
        """What the answer rests on."""
        fault = self.fault
        if fault and fault.where == "inside":
            others = sum(layer.where == "inside" for layer in self.layers) - 1
            more = f" There is an error of its own in {count(others, 'later layer')} too."
            doubt = (
                " The expected module may hold steps that the other run takes after its norm. "
                "Then the fault may lie anywhere up to the next layer."
            )
            return fault.explanation + doubt * fault.may_do_more + more * bool(others)
        if fault and fault.same_size:
            place = self.layers.index(fault)
            start = _named(self.layers[place - 1].name) if place else "the model's input"
            removed = fault.output < min(self.drift.floor, fault.inherited / MOST_GROWTH)
            return (
                f"Its inputs already differ by {_share(fault.inherited)}, so a step between "
                f"{start} and this layer is wrong, or is very sensitive to rounding."
            ) + " The layer removes that difference, as it does a channel's offset." * removed
        if not self.same_size:
            most = max(self.layers, key=lambda layer: layer.move)
            where = "The inputs differ in size, so the statistics are compared."
            if not most.move:
                return f"{where} Each layer applies the same μ and σ in both runs."
            if fault and fault is not most:
                where += f" There, {_moved(fault)}."
            return f"{where} They move most at {_named(most.name)}, where {_moved(most)}."
        if self.where and self.output_error:
            last = _named(self.layers[-1].name)
            reshaped = self.unpaired_outputs and self.output_error == math.inf
            how = "in shape" if reshaped else f"by {_share(self.output_error)}"
            return f"They differ {how}. Look at the steps after {last}."
        return self._drift_sentence()

    @property
    def caveats(self) -> list[str]:
        """What the answer leaves out, and what it assumes."""
        layers, pairs = self.layers, [layer.pair for layer in self.layers]
        named = {
            "The expected run alone has": self.unpaired_expected,
            "The other run alone has": self.unpaired_got,
            "Only their order and shape pair": [p.expected.name for p in pairs if p.by == "order"],
            "The runs' layers end at different steps, so outputs aren't compared in": (
                self._ending_elsewhere
            ),
            "There are NaN or infinite values in": [one.name for one in layers if one.non_finite]
            + ["the models' outputs"] * self.non_finite_outputs,
            "A capture holds no output, so only inputs and settings are compared in": [
                p.expected.name for p in pairs if p.expected.output is None or p.got.output is None
            ],
        }
        sentences = [
            f"{start} {listed([*map(_named, names)], _MOST_NAMED)}."
            for start, names in named.items()
            if names
        ]
        if self.output_error is None and not self.fault:
            sentences.append("The models' own outputs weren't compared.")
        elif self.unpaired_outputs and not self.where:
            sentences.append(f"One model returns {count(self.unpaired_outputs, 'more output')}.")
        return sentences

    @property
    def sentence(self) -> str:
        """The answer, its reason and its caveats."""
        return " ".join([self.headline, self.reason, *self.caveats])

    def table(self) -> "DataFrame":
        """A row for each pair, then each unpaired layer. docs/layers.md has the columns."""
        from pandas import DataFrame  # Slow to import, and no first screen needs it.

        rows: list[dict[str, object]] = [
            {
                "layer": layer.name,
                "partner": layer.pair.got.name,
                "paired by": layer.pair.by,
                "inherited error": layer.inherited,
                "own error": layer.own,
                "output error": layer.output,
                "gain": layer.gain,
                "mean shift": layer.mean_shift,
                "std ratio": layer.std_ratio,
                "fault": layer.where or "",
                "causes": ", ".join(layer.causes),
            }
            for layer in self.layers
        ]
        alone = {"paired by": "unpaired", "fault": "", "causes": ""}
        rows += [{"layer": name, "partner": "", **alone} for name in self.unpaired_expected]
        rows += [{"layer": "", "partner": name, **alone} for name in self.unpaired_got]
        return DataFrame(rows)

    def text_rows(self) -> list[dict[str, str]]:
        """The table of the pairs for reading, with short names and rounded numbers."""
        rows = []
        for index, layer in enumerate(self.layers):
            numbers = {"inherited": layer.inherited, "own": layer.own, "gain": layer.gain}
            if not self.same_size:
                numbers = {"μ moved (σ)": layer.mean_shift, "σ ratio": layer.std_ratio}
                numbers["own"] = layer.own
            rows.append(
                {
                    "no.": str(index),
                    "layer": shortened(layer.name),
                    "fault": layer.where or "",
                    "causes": ", ".join(layer.causes),
                    **{key: "" if math.isnan(n) else number(n, 2) for key, n in numbers.items()},
                    "partner": shortened(layer.pair.got.name),
                    "paired by": layer.pair.by,
                }
            )
        return rows

    def document(self) -> Document:
        """What a notebook draws."""
        return Document(
            [
                f"**{plain(self.headline)}** {plain(self.reason)}",
                comparison_charts(self.layers),
                markdown_table(self.text_rows()),
                plain(" ".join(self.caveats)),
            ]
        )

    def __repr__(self) -> str:
        return "\n".join([self.headline, self.reason, *self.caveats])

    def _drift_sentence(self) -> str:
        largest = max(self.drift.largest, self.output_error or 0)
        if not largest:
            return "Their values are identical."
        sentence = (
            f"They differ by at most {_share(largest)}, which is within what rounding in "
            f"{dtype_name(self.drift.precision)} can do."
        )
        amplifying = [layer for layer in self.layers if layer.gain >= _AMPLIFIES]
        amplifying.sort(key=lambda layer: -layer.gain)
        gains = [f"{_named(layer.name)} (×{number(layer.gain, 2)})" for layer in amplifying]
        if gains:
            return f"{sentence} The drift is amplified at {listed(gains, _MOST_NAMED)}."
        return f"{sentence} No layer doubles the drift that it inherits."


def _named(name: str) -> str:
    return shortened(name, NAME_IN_SENTENCE)


def _share(error: float) -> str:
    if error == math.inf:
        return "a NaN or an infinity"
    return f"{number(100 * error, 2)}%" if error >= 1e-4 else f"{number(error, 2)} of their size"


def _moved(layer: LayerComparison) -> str:
    return (
        f"a mean moves by {number(layer.mean_shift, 2)} σ and a σ is "
        f"{number(layer.std_ratio, 3)} times what it was"
    )

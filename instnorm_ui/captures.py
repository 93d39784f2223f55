"""The one or two captures that a visitor is looking at, and the layer of them that is picked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO, NamedTuple
from weakref import WeakKeyDictionary

import streamlit as st

from instnorm_core.data.files import Loaded
from instnorm_core.errors import InstNormError
from instnorm_core.features.layers.comparison import compare_runs
from instnorm_core.features.layers.examples import EXAMPLES
from instnorm_core.features.layers.result import RunComparison
from instnorm_core.models.builtin import PHOTO, builtin_capture
from instnorm_core.models.capture import Capture, load_capture
from instnorm_core.models.capture_file import capture_bytes
from instnorm_core.models.run import Call
from instnorm_core.models.survey import LayerRow, layer_row
from instnorm_ui import link, memory, shelf, style_choice
from instnorm_ui.state import tab
from instnorm_ui.text import notice
from instnorm_ui.uploads import Upload

LAYER = "picked layer"
BUILT_IN, OWN, BOTH = "built-in", "your capture", "your two captures"
EXPECTED, GOT = "expected", "got"  # The shelves: a capture, and a second one to compare with it.
_PROGRESS_STEPS = 100  # More redraws of a progress bar would only slow the work.


class OpenedLayer(NamedTuple):
    """A layer as other pages take it. `x.layer` has its settings, and `y` its recorded output."""

    x: Loaded
    y: Loaded | None


class Layers:
    """Calls that other pages can open, by name."""

    def __init__(self, title: str, calls: dict[str, Call]) -> None:
        self.title, self.calls = title, calls
        self._opened: dict[str, OpenedLayer] = {}

    def open(self, name: str) -> OpenedLayer:
        """The same objects every time, so that pages keep what they computed from them."""
        if name not in self._opened:
            call, source = self.calls[name], f"{name} of {self.title}"
            plain = call.as_instance_norm()
            notes = {
                "This GroupNorm is shown as an instance norm over its groups, without γ and β.": (
                    call.channels_per_group > 1
                ),
                "This layer's ε isn't known, so it has torch's default.": not call.eps_known,
            }
            x = Loaded(source, plain.input, tuple(filter(notes.get, notes)), plain.layer)
            y = None if plain.output is None else Loaded(f"the output of {source}", plain.output)
            self._opened[name] = OpenedLayer(x, y)
        return self._opened[name]


class Compared(Layers):
    """A comparison. Its layers are the second run's, under the first run's names and settings."""

    def __init__(self, title: str, result: RunComparison) -> None:
        super().__init__(title, {layer.name: layer.judged for layer in result.layers})
        self.result = result


class Survey(Layers):
    """One capture, and what has been measured of it so far."""

    def __init__(self, title: str, capture: Capture) -> None:
        super().__init__(title, {call.name: call for call in capture.calls})
        self.capture = capture
        self._rows: list[LayerRow] = []
        self._comparisons = WeakKeyDictionary[Survey, Compared]()

    def rows(self) -> list[LayerRow]:
        """Each is computed once: a run that a click cuts short leaves its rows to the next."""
        calls = self.capture.calls
        with _progress("Checking") as show:
            for i in range(len(self._rows), len(calls)):
                show(i, len(calls))
                self._rows[i : i + 1] = [layer_row(calls[i])]  # Another tab may be at this row.
        return self._rows

    def against(self, expected: "Survey") -> Compared:
        """The comparison with another capture, which is kept for as long as both are."""
        with _progress("Comparing") as show:
            if expected not in self._comparisons:
                result = compare_runs(expected.capture, self.capture, progress=show)
                self._comparisons[expected] = Compared(self.title, result)
        return self._comparisons[expected]


def open_capture(file: BinaryIO, name: str) -> Upload[Survey]:
    with memory.unpacking:
        memory.make_room(needed := capture_bytes(file) or 0, name)
        return Upload(name, Survey(name, load_capture(file)), needed)


def built_in() -> Survey:
    """The style network's layers, on the photo and in the mix that the Style page is set to."""
    photo, mix = style_choice.photo(), style_choice.mix()
    if (photo, mix) == (PHOTO, style_choice.USUAL_MIX):
        return default_capture()
    return tab().keep("restyled", (photo, mix), lambda: _restyled(photo, mix)).read(0)


def _restyled(photo: str | Loaded, mix: dict[str, int]) -> Upload[Survey]:
    """It counts towards the budget as an upload does, and goes with its tab."""
    size = sum(2 * call.input.nbytes for call in default_capture().capture.calls)  # With outputs.
    title = f"the style network on {photo.name if isinstance(photo, Loaded) else photo}"
    memory.make_room(size, "This capture")
    return Upload(title, Survey(title, builtin_capture(photo, mix)), size)


@cache
def default_capture() -> Survey:
    """The style network on its default photo, which the examples are compared with."""
    return Survey("the style network", builtin_capture())


@cache
def _example(name: str) -> Survey:
    return Survey(EXAMPLES[name].story, EXAMPLES[name].capture())


def usual() -> str:
    return BOTH if GOT in shelf.launched else OWN if EXPECTED in shelf.launched else BUILT_IN


def wanted() -> str:
    """What the link's `capture` key asks for."""
    return str(link.checked("capture", usual(), [BUILT_IN, *EXAMPLES, OWN, BOTH]))


def shown() -> tuple[Survey, Compared | None]:
    """The capture that the link asks for and, if it asks for two, their comparison."""
    if (name := wanted()) in EXAMPLES:
        return default_capture(), _example(name).against(default_capture())
    own = shelf.chosen(EXPECTED, "This is the built-in network.") if name != BUILT_IN else None
    if own and name == BOTH and (got := shelf.chosen(GOT, "This is the first capture alone.")):
        try:
            return own, got.against(own)
        except InstNormError as error:
            notice(f"{got.title} can't be compared with {own.title}, which is shown alone. {error}")
    return own or built_in(), None


def pick(name: str) -> None:
    """Make a shown layer the data of every page, with its own settings."""
    link.put(_picking(name))


def built_in_layer(name: str) -> dict[str, object]:
    """What a link needs for a layer of the built-in capture to be the data of every page."""
    return _picking(name) | {"capture": None if usual() == BUILT_IN else BUILT_IN}


def _picking(name: str) -> dict[str, object]:
    own_settings = {"as_captured": None, "layer.dtype": None}
    return {"data": LAYER, "example": LAYER, "layer": name, **own_settings}


def layer_picker() -> OpenedLayer:
    """Draw the sidebar's list of layers, and return the picked one."""
    survey, compared = shown()
    layers = compared or survey
    name = link.bound(
        st.selectbox,
        "Layer",
        "layer",
        options=list(layers.calls),
        on_change=lambda: pick(st.session_state.layer),
    )
    return layers.open(str(name))


@contextmanager
def _progress(verb: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar that keeps its place, and shows only once there is work."""
    place = st.empty()

    def show(done: int, total: int) -> None:
        if done < total and done % (1 + total // _PROGRESS_STEPS) == 0:
            place.progress(done / total, f"{verb} layer {done + 1:,} of {total:,}…")

    try:
        yield show
    finally:
        place.empty()

"""Everything the sidebar sets, as one frozen value from which a case can be built."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files import Geometry, Loaded
from instnorm_core.data.generated import KINDS, generate
from instnorm_core.errors import InstNormError
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import DTYPES
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import Layout, layout_of, require_spread, require_within_limit

_GROUP_BYTES = 200


@dataclass(frozen=True)
class Source:
    """Which tensor: a kind of generated data, or a loaded file.

    `shape` has the channels first, also where the file has them last.
    """

    data: str | Loaded = KINDS[0]
    shape: tuple[int, ...] = (2, 3, 4, 4)
    batched: bool = True
    seed: int = 0
    dtype: str = "float32"
    device: str = "cpu"
    channels_last: bool = False

    @property
    def layout(self) -> Layout:
        return layout_of(self.shape, self.batched)

    @property
    def geometry(self) -> Geometry | None:
        """How the values lie in space, if a file says so and its spatial axes are read as such."""
        geometry = self.data.geometry if isinstance(self.data, Loaded) else None
        fits = geometry and len(geometry.voxel_sizes) == self.layout.dims
        return geometry if fits and not self.channels_last else None

    @property
    def peak_bytes(self) -> int:
        """Our output, torch's, the arrays with an entry for each group, and any new input."""
        dtype, given = DTYPES[self.dtype], self.data
        at_hand = (
            isinstance(given, Loaded) and given.tensor.dtype == dtype and not self.channels_last
        )
        tensors = 2 if at_hand else 3
        return tensors * self.layout.size * dtype.itemsize + _GROUP_BYTES * self.layout.groups

    def check(self) -> None:
        """Refuse what can't be built, without allocating it."""
        require_within_limit(self.shape)
        if not (isinstance(self.data, Loaded) and self.data.layer):  # The case checks those.
            require_spread(self.layout)
        if not self.layout.size:
            raise InstNormError(f"There is nothing to show in an empty tensor, {self.layout}.")
        if (self.device, self.dtype) == ("mps", "float64"):
            raise InstNormError("Apple GPUs have no float64. Choose float32, or the CPU.")

    def tensor(self) -> Tensor:
        self.check()
        dtype = DTYPES[self.dtype]
        if isinstance(self.data, Loaded):
            x = self.data.tensor
            x = x.movedim(-1, int(self.batched)) if self.channels_last else x
            return x.to(dtype, memory_format=torch.contiguous_format).contiguous().to(self.device)
        return generate(self.data, self.layout, self.seed, dtype).to(self.device)


@dataclass(frozen=True)
class Settings:
    """A tensor and a layer. A γ or β with too few numbers repeats along the channels."""

    source: Source = Source()
    layer: Layer = field(default_factory=Layer)

    def case(self, x: Tensor | None = None) -> Case:
        """Build the case, on `x` if the source's tensor is at hand already."""
        x, layout = self.source.tensor() if x is None else x, self.source.layout
        weight, bias = (
            None
            if values is None
            else np.take(values, np.arange(layout.channels) % np.shape(values)[-1], axis=-1)
            for values in (self.layer.weight, self.layer.bias)
        )
        return Case(x, replace(self.layer, batched=layout.batched, weight=weight, bias=bias))


def devices() -> list[str]:
    """The devices that exist here."""
    gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return ["cpu", *(name for name, exists in gpus.items() if exists)]


def parse_numbers(name: str, text: str) -> tuple[float, ...]:
    """Numbers as typed, or as pasted from a Python list."""
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InstNormError(
            f"{name} takes finite numbers separated by commas, but got {text[:60]!r}. "
            "Try 0.5, 1, 2; a short list repeats along the channels."
        )
    return numbers

"""Everything the sidebar sets, as one frozen value from which a case can be built."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from instnorm_core.case import Case
from instnorm_core.data.files import Loaded
from instnorm_core.data.generated import KINDS, generate
from instnorm_core.errors import InstNormError
from instnorm_core.inputs import DTYPES
from instnorm_core.layer import Layer
from instnorm_core.layout import Layout, layout_of, require_spread, require_within_limit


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
    def peak_bytes(self) -> int:
        """The input, our output and torch's, and the arrays with an entry for each group."""
        return 3 * self.layout.size * DTYPES[self.dtype].itemsize + 200 * self.layout.groups

    def check(self) -> None:
        """Refuse what can't be built, without allocating it."""
        require_within_limit(self.shape)
        if not (isinstance(self.data, Loaded) and self.data.layer):  # Tracked eval needs none.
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
    """A tensor and a layer. `gamma` and `beta` repeat along the channels.

    A captured `layer` brings its own settings, in place of those three.
    """

    source: Source = Source()
    eps: float = 1e-5
    gamma: tuple[float, ...] | None = None
    beta: tuple[float, ...] | None = None
    layer: Layer | None = None

    def case(self, x: Tensor | None = None) -> Case:
        """Build the case, on `x` if the source's tensor is at hand already."""
        x = self.source.tensor() if x is None else x
        if layer := self.layer:
            options = {"weight": layer.weight, "bias": layer.bias}
            return Case(
                x, batched=layer.batched, eps=layer.eps, running=layer.applied_running, **options
            )
        channel = np.arange(self.source.layout.channels)
        weight, bias = (
            None if values is None else np.array(values)[channel % len(values)]
            for values in (self.gamma, self.beta)
        )
        return Case(x, batched=self.source.batched, eps=self.eps, weight=weight, bias=bias)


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

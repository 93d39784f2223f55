"""The settings of one InstanceNorm layer."""

from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import torch

from instnorm_core.kernels.formats import as_floats
from instnorm_core.norm.inputs import Parameter, checked_affine, checked_eps, checked_running
from instnorm_core.norm.layout import Layout, require_spread
from instnorm_core.norm.normalization import Stats


class Options(TypedDict, total=False):
    """The keyword arguments of `instance_norm`, which the other public functions take too."""

    batched: bool
    channels_last: bool
    eps: float
    weight: Parameter
    bias: Parameter
    running: Stats | None


@dataclass(frozen=True)
class Layer:
    """One layer's settings.

    `running` holds a tracking layer's buffers from before the call. `float32_parameters` says that
    torch's module keeps γ, β and those buffers in float32 for 16-bit input, as under autocast.
    Otherwise they have the input's dtype, as after `module.half()`.
    """

    batched: bool = True
    eps: float = 1e-5
    weight: Any = None
    bias: Any = None
    running: Stats | None = None
    training: bool = False
    float32_parameters: bool = False

    @property
    def applied_running(self) -> Stats | None:
        """Only in eval mode do the running statistics take the place of the input's."""
        return None if self.training else self.running

    def checked(self, layout: Layout) -> "Layer":
        """The same settings, with float64 arrays, provided that they suit input of this layout.

        Any parameter that comes in float32 sets `float32_parameters`.
        """
        running = None
        if self.running is not None:
            running = Stats(*map(as_floats, checked_running(self.running, layout.channels)))
        if self.applied_running is None:
            require_spread(layout)
        changed: dict[str, Any] = {
            name: as_floats(checked_affine(name, values, layout))
            for name, values in (("weight", self.weight), ("bias", self.bias))
            if values is not None
        }
        if any(map(_is_float32, (self.weight, self.bias, *(self.running or ())))):
            changed["float32_parameters"] = True
        return replace(self, eps=checked_eps(self.eps), running=running, **changed)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Layer)
            and all(map(np.array_equal, vars(self).values(), vars(other).values()))
        )


def _is_float32(values: object) -> bool:
    return getattr(values, "dtype", None) in (torch.float32, np.float32)

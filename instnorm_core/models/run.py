"""What one forward pass of a model leaves behind: its norm layers' calls, and its outputs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.norm.inputs import float_tensor
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.wording import listed

# Where |β| is more than this many times |γ|, undoing the two leaves noise that looks like a fault.
_MOST_BIAS_PER_WEIGHT = 32


@dataclass(frozen=True, eq=False)
class Call:
    """One call of one norm layer.

    Attributes:
        name: The layer's name, unique within its capture.
        input: What the layer was given.
        layer: The settings that it ran with. γ and β have a number for each channel.
        output: What it returned, in the input's shape, or None if the capture doesn't hold that.
        groups: For a GroupNorm, the number of groups in a sample.
        channels_last: Whether the channels are the last axis of `input` and `output`.
        eps_known: False for a hand-written module with no ε to read. `layer.eps` is then torch's
            default.
    """

    name: str
    input: Tensor
    layer: Layer
    output: Tensor | None = None
    groups: int | None = None
    channels_last: bool = False
    eps_known: bool = True

    @property
    def layout(self) -> Layout:
        """The input's layout, with its channels first."""
        return layout_of(self.channels_first(self.input).shape, self.layer.batched)

    @property
    def channels_per_group(self) -> int:
        """How many channels share a mean and a variance."""
        return self.layout.channels // self.groups if self.groups else 1

    def channels_first(self, tensor: Tensor) -> Tensor:
        """A view of `tensor`, which has the input's shape, with its channels first."""
        return tensor.movedim(-1, int(self.layer.batched)) if self.channels_last else tensor

    def as_instance_norm(self) -> "Call":
        """The same call as a plain instance norm on channels-first tensors.

        The channels of one GroupNorm group are joined along the first spatial axis. They each have
        their own γ and β, which an instance norm can't, so these are undone in the output.
        """
        x, layer = self.channels_first(self.input), self.layer
        y = None if self.output is None else self.channels_first(self.output)
        if self.channels_per_group > 1:
            shape = len(x), self.groups or 1, -1, *x.shape[3:]
            y = None if y is None else _without_affine(y, layer)
            x, y = x.reshape(shape), None if y is None else y.reshape(shape)
            layer = replace(layer, weight=None, bias=None)
        return Call(self.name, x, layer, y, eps_known=self.eps_known)

    def checked(self) -> "Call":
        """The same call with float64 parameters, provided that its parts fit together."""
        layout_of(self.input.shape, self.layer.batched)
        layout = self.layout
        if not float_tensor(self.input).numel():
            raise InstNormError(f"An input needs values, but {layout} is empty.")
        if self.output is not None and float_tensor(self.output).shape != self.input.shape:
            raise InstNormError(
                f"An output has its input's shape, {tuple(self.input.shape)}, but this one has "
                f"shape {tuple(self.output.shape)}."
            )
        if self.groups is not None:
            divides = self.groups > 0 and layout.channels % self.groups == 0
            if not (divides and layout.batched and self.layer.running is None):
                raise InstNormError(
                    "A GroupNorm is batched, has no running statistics, and cuts its channels into "
                    f"equal groups, but this one has {self.groups} groups and {layout}."
                )
            group_size = self.channels_per_group * layout.group_size
            layout = layout_of((layout.samples, layout.channels, group_size))
        return replace(self, layer=self.layer.checked(layout))


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One forward pass.

    Attributes:
        calls: The norm layers' calls, in the order in which they ran.
        model_outputs: The floating-point tensors that the model returned.
        left_out: For each layer that looks like a norm and wasn't recorded, the reason.
        precision: The coarsest format that any step computed in, where that is known. TF32 counts
            as float16, which has as many digits.
    """

    calls: tuple[Call, ...]
    model_outputs: tuple[Tensor, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    precision: torch.dtype = torch.float64


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern is the name of the layer or of a parent, literally or with wildcards."""
    # torch joins the parts of a name with dots, and ONNX with slashes.
    path, *parents = (f"{text.strip('/').replace('/', '.')}." for text in (name, *patterns))
    return any(path.startswith(parent) or fnmatchcase(path, f"{parent}*") for parent in parents)


def require_matches(patterns: Sequence[str], names: Sequence[str]) -> None:
    """Refuse an entry of `layers` that picks none of the norm layers in `names`."""
    for pattern in patterns:
        if names and not any(matches(name, [pattern]) for name in names):
            raise InstNormError(
                f"Each entry of layers must match a norm layer that ran, but {pattern!r} matches "
                f"none. Choose among {listed(names)}."
            )


def numbered(calls: Sequence[Call]) -> tuple[Call, ...]:
    """The calls, with a number added to each name that occurs more than once."""
    totals, seen = Counter(call.name for call in calls), Counter[str]()
    renamed = []
    for call in calls:
        seen[call.name] += 1
        suffix = f" (call {seen[call.name]})" if totals[call.name] > 1 else ""
        renamed.append(replace(call, name=call.name + suffix))
    return tuple(renamed)


def _without_affine(y: Tensor, layer: Layer) -> Tensor | None:
    """(y - β) / γ, or None where a small γ has erased too much of y."""
    if layer.weight is None and layer.bias is None:
        return y
    weight = np.ones(1) if layer.weight is None else layer.weight
    bias = np.zeros(1) if layer.bias is None else layer.bias
    if not (abs(bias) < _MOST_BIAS_PER_WEIGHT * abs(weight)).all():
        return None
    wide, spatial = torch.promote_types(y.dtype, torch.float32), (None,) * (y.ndim - 2)
    scale, shift = (torch.tensor(values, dtype=wide)[..., *spatial] for values in (weight, bias))
    return (y - shift).div_(scale).to(y.dtype)

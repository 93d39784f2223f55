"""Reading a hand-written norm module's settings from its attributes."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from instnorm_core.errors import InstNormError
from instnorm_core.models.run import Call
from instnorm_core.norm.layer import Layer

_EPS = ("eps", "epsilon", "variance_epsilon", "minimum_scale")
_WEIGHT = ("weight", "gamma", "scale", "affine_weight")
_BIAS = ("bias", "beta", "shift", "offset", "affine_bias")
_SAMPLE_SIDE = 32  # Entries of each axis that are looked at to find the channel axis.
_STRAIGHT = 0.999  # A correlation above this means that y is a straight line in x.


def hand_written_call(name: str, module: nn.Module, x: Tensor, y: Tensor) -> Call:
    """The call of `module` that turned `x` into `y`. What it has no attribute for is left unset."""
    if x.shape != y.shape:
        raise InstNormError(
            f"A norm's output has its input's shape, but it turned {tuple(x.shape)} into "
            f"{tuple(y.shape)}."
        )
    batched = x.ndim > 2
    channels_last = x.ndim > 1 and not _is_line(x, y, int(batched)) and _is_line(x, y, -1)
    channels = x.shape[-1 if channels_last or x.ndim < 2 else int(batched)]
    eps, weight, bias = (
        _attribute(module, names, size)
        for names, size in ((_EPS, 1), (_WEIGHT, channels), (_BIAS, channels))
    )
    layer = Layer(
        batched, Layer.eps if eps is None else float(eps), weight, bias, None, module.training
    )
    groups = getattr(module, "num_groups", None)
    groups = groups if isinstance(groups, int) else None
    return Call(name, x, layer, y, groups, channels_last, eps_known=eps is not None)


def _attribute(module: nn.Module, names: tuple[str, ...], size: int) -> Any:
    """The first of the module's attributes with one of these names that holds `size` numbers."""
    for name in names:
        value = getattr(module, name, None)
        if isinstance(value, Tensor) and value.numel() == size:
            return value.detach().flatten().clone()
        if isinstance(value, Real) and names is _EPS:
            return value
    return None


def _is_line(x: Tensor, y: Tensor, channel_axis: int) -> bool:
    """Whether y is a straight line in x within a typical group, if the channels are that axis."""
    batched = int(x.ndim > 2)
    corner = tuple(slice(None, None, -(-size // _SAMPLE_SIDE)) for size in x.shape)
    a, b = (t[corner].movedim(channel_axis, batched).flatten(batched + 1).double() for t in (x, y))
    a, b = (t - t.mean(-1, keepdim=True) for t in (a, b))
    return bool(torch.cosine_similarity(a, b, dim=-1, eps=0).abs().nanmedian() > _STRAIGHT)

"""Instance Normalization of arrays and tensors.

For sample n and channel c, over the M values of that channel:

    mean = sum(x) / M      var = sum((x - mean)²) / M
    y = weight[c] * (x - mean) / sqrt(var + eps) + bias[c]
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from instnorm_core.kernels import kernel_for, portable
from instnorm_core.norm.gradients import Normalize
from instnorm_core.norm.inputs import (
    PerChannel,
    Values,
    checked_eps,
    checked_running,
    float_tensor,
    like,
    per_channel,
)
from instnorm_core.norm.layout import layout_of, require_spread


class Stats(NamedTuple):
    """Means and variances, as arrays or as tensors."""

    mean: Any
    var: Any


def instance_norm(
    x: Values,
    *,
    batched: bool = True,
    eps: float = 1e-5,
    weight: PerChannel = None,
    bias: PerChannel = None,
    running: Stats | None = None,
) -> Values:
    """Normalize each channel of each sample by its own mean and variance.

    `x` is (N, C, ...) or, with `batched=False`, (C, ...), with one to three spatial axes. The
    result has its kind, shape, dtype and device. `weight` and `bias` have a number per channel.
    With `running`, a (mean, var) pair of the same shape, those statistics are used instead of
    the input's, as in a tracking module's eval mode.
    """
    tensor = float_tensor(x)
    layout = layout_of(tensor.shape, batched)
    eps = checked_eps(eps)
    weight = per_channel("weight", weight, layout.channels)
    bias = per_channel("bias", bias, layout.channels)
    if running is None:
        require_spread(layout)
    if not layout.size:
        y = tensor + sum(p.sum().to(tensor) for p in (weight, bias) if p is not None)
    elif running is not None:
        mean, var = (
            part.repeat(layout.samples) for part in checked_running(running, layout.channels)
        )
        kernel = kernel_for(
            tensor, differentiable=bool(_derivatives(tensor, weight, bias, mean, var))
        )
        y = kernel.rescale(tensor, mean, var, eps, weight, bias)
    elif (mode := _derivatives(tensor, weight, bias)) == "reverse":
        y = Normalize.apply(tensor, weight, bias, layout, eps)  # type: ignore[no-untyped-call]
    else:
        kernel = kernel_for(tensor, differentiable=bool(mode))
        y = kernel.normalize(tensor, layout.groups, eps, weight, bias)
    return like(y, x)


def group_stats(x: Values, *, batched: bool = True) -> Stats:
    """Each group's mean and biased variance, shaped (N, C), or (C,) when unbatched.

    They are float64 (float32 on Apple GPUs), because a variance can outgrow its input's dtype.
    """
    tensor = float_tensor(x)
    layout = layout_of(tensor.shape, batched)
    require_spread(layout)
    if not layout.groups:
        mean = var = tensor.to(portable.widest(tensor))
    elif _derivatives(tensor):
        mean, var = portable.moments(tensor.to(portable.widest(tensor)), layout.groups)
    else:
        mean, var = kernel_for(tensor).moments(tensor, layout.groups)
    return Stats(*(like(part.reshape(layout.stats_shape), x) for part in (mean, var)))


def _derivatives(*tensors: Tensor | None) -> str:
    """Which mode of autograd follows these tensors, if any. Numba's loops would lose it."""
    mode = ""
    for tensor in tensors:
        if tensor is None:
            continue
        if unpack_dual(tensor).tangent is not None:
            return "forward"
        if tensor.requires_grad and torch.is_grad_enabled():
            mode = "reverse"
    return mode

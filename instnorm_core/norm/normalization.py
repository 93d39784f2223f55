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
    Parameter,
    Values,
    channels_first,
    checked_affine,
    checked_eps,
    checked_running,
    float_tensor,
    like,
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
    channels_last: bool = False,
    eps: float = 1e-5,
    weight: Parameter = None,
    bias: Parameter = None,
    running: Stats | None = None,
) -> Values:
    """Normalize each channel of each sample by its own mean and variance.

    Args:
        x: A float array or tensor, (N, C, ...), with one to three spatial axes.
        batched: False if `x` is one sample, (C, ...).
        channels_last: True if the channels are `x`'s last axis, as in (N, H, W, C).
        eps: Added to the variance. Finite, and 0 or more.
        weight: γ, of shape (C,), or (N, C) to give each sample its own, as in AdaIN.
        bias: β, in either of those shapes.
        running: A (mean, var) pair with a number per channel, which is used in place of the
            input's statistics, as in a tracking module's eval mode.

    Returns:
        An array for an array and a tensor for a tensor, of `x`'s shape, dtype and device.
    """
    tensor = float_tensor(x)
    layout = layout_of(tensor.shape, batched, channels_last)
    if channels_last:
        tensor = channels_first(tensor, batched)
    eps = checked_eps(eps)
    weight = checked_affine("weight", weight, layout)
    bias = checked_affine("bias", bias, layout)
    if running is None:
        require_spread(layout)
    if not layout.size:
        y = tensor + sum(p.sum().to(tensor) for p in (weight, bias) if p is not None)
    elif running is not None:
        mean, var = (p.repeat(layout.samples) for p in checked_running(running, layout.channels))
        followed = bool(_derivatives(tensor, weight, bias, mean, var))
        y = kernel_for(tensor, differentiable=followed).rescale(
            tensor, mean, var, eps, weight, bias
        )
    elif (mode := _derivatives(tensor, weight, bias)) == "reverse":
        y = Normalize.apply(tensor, weight, bias, layout, eps)  # type: ignore[no-untyped-call]
    else:
        kernel = kernel_for(tensor, differentiable=bool(mode))
        y = kernel.normalize(tensor, layout.groups, eps, weight, bias)
    if channels_last:
        y = y.movedim(-layout.dims - 1, -1).contiguous()
    return like(y, x)


def group_stats(x: Values, *, batched: bool = True, channels_last: bool = False) -> Stats:
    """Each group's mean and biased variance, shaped (N, C), or (C,) when unbatched.

    They are float64 (float32 on Apple GPUs), because a variance can overflow its input's dtype.

    Args:
        x: An array or a tensor, as for `instance_norm`.
        batched: Whether `x` has a batch axis.
        channels_last: Whether the channels are `x`'s last axis.
    """
    tensor = float_tensor(x)
    layout = layout_of(tensor.shape, batched, channels_last)
    if channels_last:
        tensor = channels_first(tensor, batched)
    require_spread(layout)
    if not layout.groups:
        mean = var = tensor.to(portable.widest(tensor))
    elif _derivatives(tensor):
        mean, var = portable.moments(tensor.to(portable.widest(tensor)), layout.groups)
    else:
        mean, var = kernel_for(tensor).moments(tensor, layout.groups)
    return Stats(*(like(part.reshape(layout.stats_shape), x) for part in (mean, var)))


def _derivatives(*tensors: Tensor | None) -> str:
    """Which mode of autograd follows these tensors, if any. It can't follow Numba's loops."""
    mode = ""
    for tensor in tensors:
        if tensor is None:
            continue
        if unpack_dual(tensor).tangent is not None:
            return "forward"
        if tensor.requires_grad and torch.is_grad_enabled():
            mode = "reverse"
    return mode

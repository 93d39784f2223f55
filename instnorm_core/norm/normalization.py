"""Instance Normalization of arrays and tensors.

For sample n and channel c, over the M values of that channel:

    mean = sum(x) / M      var = sum((x - mean)²) / M
    y = weight[c] * (x - mean) / sqrt(var + eps) + bias[c]
"""

from typing import Any, NamedTuple

from torch.fx import Proxy

from instnorm_core.kernels import kernel_for, portable
from instnorm_core.kernels.strides import contiguous
from instnorm_core.norm import tracing
from instnorm_core.norm.gradients import Normalize, follower
from instnorm_core.norm.inputs import (
    Parameter,
    Values,
    checked_affine,
    checked_eps,
    checked_running,
    like,
    read_input,
)
from instnorm_core.norm.layout import require_spread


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
    if isinstance(x, Proxy):  # torch.fx.symbolic_trace knows no shapes, so it records one call.
        options = {"batched": batched, "channels_last": channels_last, "eps": eps}
        options |= {"weight": weight, "bias": bias, "running": running}
        return x.tracer.create_proxy("call_function", instance_norm, (x,), options)
    tensor, layout, traced = read_input(x, batched, channels_last)
    eps = checked_eps(eps)
    weight = None if weight is None else checked_affine("weight", weight, layout)
    bias = None if bias is None else checked_affine("bias", bias, layout)
    given = None if running is None else checked_running(running, layout.channels)
    if given is None:
        require_spread(layout)
    if traced or not layout.groups or not layout.group_size:  # No kernel takes an empty matrix.
        y = tracing.normalize(tensor, layout.dims, eps, weight, bias, given)
    elif given is not None:
        mean, var = (part.repeat(layout.samples) for part in given)
        kernel = kernel_for(tensor, differentiable=bool(follower(tensor, weight, bias, mean, var)))
        y = kernel.rescale(tensor, mean, var, eps, weight, bias)
    elif (followed := follower(tensor, weight, bias)) == "backward":
        y = Normalize.apply(tensor, weight, bias, layout, eps)  # type: ignore[no-untyped-call]
    else:
        kernel = kernel_for(tensor, differentiable=followed == "transform")
        y = kernel.normalize(tensor, layout.groups, eps, weight, bias)
    if channels_last:
        y = y.movedim(int(batched), tensor.ndim - 1)
        y = y.contiguous() if traced or follower(y) else contiguous(y)
    return like(y, x)


def group_stats(x: Values, *, batched: bool = True, channels_last: bool = False) -> Stats:
    """Each group's mean and biased variance, shaped (N, C), or (C,) when unbatched.

    They are float64 (float32 on Apple GPUs), because a variance can overflow its input's dtype.

    Args:
        x: An array or a tensor, as for `instance_norm`.
        batched: Whether `x` has a batch axis.
        channels_last: Whether the channels are `x`'s last axis.
    """
    tensor, layout, traced = read_input(x, batched, channels_last)
    require_spread(layout)
    if traced or not layout.groups:
        _, *kept = tracing.centre(tensor.to(portable.widest(tensor)), layout.dims)
        mean, var = (part.flatten(1 + batched).squeeze(1 + batched) for part in kept)
    else:
        followed = bool(follower(tensor))
        wide = tensor.to(portable.widest(tensor)) if followed else tensor
        flat = kernel_for(wide, differentiable=followed).moments(wide, layout.groups)
        mean, var = (part.reshape(layout.stats_shape) for part in flat)
    return Stats(like(mean, x), like(var, x))

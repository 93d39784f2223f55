"""Instance norm for tracers: torch.compile, torch.export, torch.jit.trace, make_fx and ONNX export.

A tracer sees only torch operations, and may have neither values nor fixed sizes. So this formula
names axes and never sizes, and uses only operations that every exporter and runtime has.
"""

from operator import index

import torch
from torch import _C, Tensor
from torch.compiler import is_dynamo_compiling

from instnorm_core.norm.layout import Layout, layout_of

_NO_DISPATCH = Tensor.__torch_dispatch__
_is_on = _C._dispatch_tls_is_dispatch_key_included


def is_traced(x: Tensor) -> bool:
    """Whether something records the operations on `x`, or `x` has no values of its own to read.

    torch has no public test for most of these.
    """
    return (
        is_dynamo_compiling()
        or _C._is_tracing()
        or _C._len_torch_dispatch_stack() > 0
        or (_C._is_torch_function_mode_enabled() and _is_on(_C.DispatchKey.PreDispatch))
        or type(x).__torch_dispatch__ is not _NO_DISPATCH  # Such as a fake tensor.
        or x.is_meta
    )


def shape_of(x: Tensor) -> tuple[int, ...]:
    """`x.shape`, to check it. Under torch.jit.trace sizes are tensors, and comparing one warns."""
    jit = not is_dynamo_compiling() and _C._is_tracing()
    return tuple(map(index, x.shape)) if jit else x.shape


def traced_layout(x: Tensor, batched: bool, channels_last: bool) -> Layout:
    """`layout_of` without its cache, since a symbolic size can't be a key."""
    return layout_of.__wrapped__(shape_of(x), batched, channels_last)


def centre(x: Tensor, dims: int) -> tuple[Tensor, Tensor, Tensor]:
    """x - mean, the mean and the variance over the last `dims` axes, which are kept.

    The mean is subtracted in two steps, so that an offset costs no digits.
    """
    axes = list(range(x.ndim - dims, x.ndim))
    shift = x.detach().mean(axes, keepdim=True)
    shifted = x - shift
    residual = shifted.mean(axes, keepdim=True)
    centred = shifted - residual
    return centred, shift + residual, (centred * centred).mean(axes, keepdim=True)


def normalize(
    x: Tensor,
    dims: int,
    eps: float,
    weight: Tensor | None,
    bias: Tensor | None,
    running: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """`instance_norm` over the last `dims` axes, in float32 unless `x` is float64."""
    wide = x if x.dtype == torch.float64 else x.float()

    def along_channels(parameter: Tensor) -> Tensor:
        return parameter.to(wide.device, wide.dtype)[(..., *[None] * dims)]

    if running is None:
        centred, _, var = centre(wide, dims)
    else:
        centred, var = wide - along_channels(running[0]), along_channels(running[1])
    padded = var + eps
    y = centred / padded.masked_fill(padded == 0, torch.inf).sqrt()
    if weight is not None:
        y = y * along_channels(weight)
    if bias is not None:
        y = y + along_channels(bias)
    return y.to(x.dtype).contiguous()

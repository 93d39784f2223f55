"""Derivatives: which kind a call needs, and the fast backward pass."""

from typing import Any, Literal

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from instnorm_core.kernels import kernel_for
from instnorm_core.norm.layout import Layout
from instnorm_core.norm.tracing import is_traced


def follower(*tensors: Tensor | None) -> Literal["", "backward", "transform"]:
    """What follows these tensors through the call, and would lose them in Numba's loops.

    For plain backward mode there is `Normalize`. A transform, which is forward mode or anything in
    torch.func, needs the portable kernel.
    """
    if _C._are_functorch_transforms_active():
        return "transform"
    backward, duals = False, forward_ad._current_level >= 0  # Far quicker than unpack_dual.
    for tensor in tensors:
        if tensor is not None:
            if duals and forward_ad.unpack_dual(tensor).tangent is not None:
                return "transform"
            backward = backward or tensor.requires_grad
    return "backward" if backward and torch.is_grad_enabled() else ""


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, layout: Layout, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        ctx.layout, ctx.eps = layout, eps
        y = kernel_for(x).normalize(x, layout.groups, eps, weight, bias)
        return y.detach()  # autograd refuses in-place steps, such as a ReLU, on a view.

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        # A second derivative follows this pass too, and a batch of gradients has no plain memory.
        followed = is_traced(dy) or bool(follower(x, weight, dy)) or not _C._has_storage(dy)
        kernel = kernel_for(x, differentiable=followed)
        dx, *sums = kernel.backward(x, dy, ctx.layout.groups, ctx.eps, weight)
        dweight, dbias = (
            None if p is None else total.reshape(-1, *p.shape).sum(0).to(p)
            for total, p in zip(sums, (weight, bias), strict=True)
        )
        return dx, dweight, dbias, None, None

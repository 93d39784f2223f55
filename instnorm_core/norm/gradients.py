"""The backward pass, for tensors that require grad."""

from typing import Any

import torch
from torch import Tensor

from instnorm_core.kernels import kernel_for
from instnorm_core.norm.layout import Layout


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
        # A second derivative needs a backward pass that autograd can follow.
        kernel = kernel_for(x, differentiable=torch.is_grad_enabled())
        dx, *sums = kernel.backward(x, dy, ctx.layout.groups, ctx.eps, weight)
        dweight, dbias = (
            None if p is None else total.reshape(-1, *p.shape).sum(0).to(p)
            for total, p in zip(sums, (weight, bias), strict=True)
        )
        return dx, dweight, dbias, None, None

"""The backward pass, for tensors that require grad."""

from typing import Any

import torch
from torch import Tensor

from instnorm_core.kernels import kernel_for, portable
from instnorm_core.layout import Layout


class Normalize(torch.autograd.Function):
    """Forward through the fast kernel; backward in torch operations, so it differentiates again."""

    @staticmethod
    def forward(
        x: Tensor, weight: Tensor | None, bias: Tensor | None, layout: Layout, eps: float
    ) -> Tensor:
        y: Tensor = kernel_for(x).normalize(x, layout.groups, eps, weight, bias)
        return y.detach()  # autograd refuses in-place steps, such as a ReLU, on a view.

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, ctx.layout, ctx.eps = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        shape = ctx.layout.samples, ctx.layout.channels, -1
        xhat, rstd = (
            part.reshape(shape) for part in portable.standardize(x, ctx.layout.groups, ctx.eps)
        )
        dy = dy.reshape(shape).to(xhat.dtype)
        total, along = dy.sum(2, keepdim=True), (dy * xhat).sum(2, keepdim=True)
        scale = rstd if weight is None else rstd * weight.to(rstd)[:, None]
        dx = scale * (dy - torch.addcmul(total, xhat, along) / ctx.layout.group_size)
        return (
            dx.reshape(x.shape).to(x.dtype),
            None if weight is None else along.sum((0, 2)).to(weight),
            None if bias is None else total.sum((0, 2)).to(bias),
            None,
            None,
        )

"""Arithmetic on a tensor read, in row-major order, as a matrix with one row per group."""

from typing import Protocol

import torch
from torch import Tensor

from instnorm_core.kernels import cpu, portable
from instnorm_core.kernels.formats import Array


class Kernel(Protocol):
    """What a kernel module offers. `weight` and `bias`, flattened, repeat down the rows."""

    def error_bound(self, dtype: torch.dtype) -> float:
        """The largest error of `normalize` against the float64 reference, in rounding units."""

    def normalize(
        self, x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """weight * (x - mean) / sqrt(var + eps) + bias, with each group's own statistics."""

    def backward(
        self, x: Tensor, dy: Tensor, groups: int, eps: float, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient for x, and each group's sums of dy * xhat and of dy."""

    def moments(self, x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
        """Each group's mean and biased variance."""

    def rescale(
        self,
        x: Tensor,
        mean: Tensor,
        var: Tensor,
        eps: float,
        weight: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor:
        """`normalize` with a given mean and variance for each group."""

    def histogram(self, x: Tensor, shift: Array, scale: Array, offset: Array, bins: int) -> Array:
        """Count floor((x - shift) * scale + offset), whose parameters have an entry per group.

        The counts are: below 0, each of the bins, from `bins` up, NaN, and infinite.
        """


def kernel_for(x: Tensor, *, differentiable: bool = False) -> Kernel:
    """The fastest kernel for `x`'s device or, if asked, the one that autograd can follow."""
    return cpu if x.is_cpu and not differentiable else portable

"""Arithmetic on a tensor read, in row-major order, as a matrix with one row per group.

`cpu` (Numba) and `portable` (torch operations, on any device) offer the same primitives:
`normalize`, `backward`, `moments`, `rescale` and `histogram`. Per-channel parameters repeat down
the rows.
"""

from types import ModuleType

from torch import Tensor

from instnorm_core.kernels import cpu, portable


def kernel_for(x: Tensor) -> ModuleType:
    return cpu if x.is_cpu else portable

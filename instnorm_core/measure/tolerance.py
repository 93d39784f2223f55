"""The one rule for comparing values, in compiled loops and on whole tensors."""

import math

import torch
from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.kernels.compiler import inline, kernel
from instnorm_core.kernels.formats import Array, as_floats

# torch.testing.assert_close's (rtol, atol).
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1.3e-6, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
}


@inline
def distance(a: float, b: float) -> float:
    """|a - b|, never NaN: two NaNs are equal, and a NaN is infinitely far from anything else."""
    same = (a == b) | ((a != a) & (b != b))
    return abs(a - b) if abs(a - b) < math.inf else 0.0 if same else math.inf


@inline
def outside(error: float, expected: float, rtol: float, atol: float) -> bool:
    """Whether `error`, a `distance` from `expected`, is more than the tolerances allow."""
    return (error > atol + rtol * abs(expected)) | (error == math.inf)


def largest_distance(a: Tensor, b: Tensor) -> float:
    """The largest `distance` between the values of two tensors of one shape."""
    parts = (map(as_floats, tensor.flatten().split(CHUNK_VALUES)) for tensor in (a, b))
    return max(map(_largest_distance, *parts))


@kernel
def _largest_distance(a: Array, b: Array) -> float:
    return max([distance(a[i], b[i]) for i in range(len(a))])

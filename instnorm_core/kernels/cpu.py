"""The CPU kernel: each group is measured and rescaled while it is still in cache.

This file turns tensors into matrices and shares them among threads; `loops` has the arithmetic.
"""

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels import loops
from instnorm_core.kernels.chunks import CHUNK_VALUES, chunks, in_threads, pieces, row_blocks
from instnorm_core.kernels.formats import FLOAT64_BOUND, Array, as_floats, as_tensor, stored
from instnorm_core.kernels.outputs import allocate
from instnorm_core.kernels.strides import contiguous

_CACHED_VALUES = 2**21  # A group up to this long is still in the last cache when it is read again.
_ENOUGH_GROUPS = 8  # With this many, whole groups keep the threads evenly busy.
_NO_AFFINE = np.array([[1.0, 0.0]])


def error_bound(dtype: torch.dtype) -> float:
    return FLOAT64_BOUND if dtype == torch.float64 else 1


def normalize(
    x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    source, target, y = _matrices(x, groups)
    affine = _affine(weight, bias)
    if source.size <= CHUNK_VALUES:
        loops.normalize(source, target, 0, eps, affine)
    elif (width := source.shape[1]) <= CHUNK_VALUES or (
        width <= _CACHED_VALUES and groups >= _ENOUGH_GROUPS
    ):
        in_threads(
            lambda rows: loops.normalize(source[rows], target[rows], rows.start, eps, affine),
            row_blocks(groups, width),
        )
    else:
        _write_rows(source, target, _describe_rows(source, eps), eps, affine)
    return y


def backward(
    x: Tensor, dy: Tensor, groups: int, eps: float, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    source, target, dx = _matrices(contiguous(x), groups)
    incoming, described = _matrix(dy, groups), _describe_rows(source, eps)
    gamma = np.resize(_affine(weight, None)[:, 0], groups)
    parts = in_threads(
        lambda r: loops.backward(source[r], incoming[r], target[r], described[r], eps, gamma[r]),
        row_blocks(*source.shape),
    )
    along, total = torch.from_numpy(np.concatenate(parts)).T
    return dx, along, total


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    unit, shift, residual, var = _describe_rows(_matrix(x, groups), 0.0).T
    with np.errstate(all="ignore"):
        return torch.from_numpy((shift + residual) / unit), torch.from_numpy(var / unit / unit)


def rescale(
    x: Tensor, mean: Tensor, var: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    source, target, y = _matrices(x, len(mean))
    described = np.zeros((len(mean), 4))
    described[:, 0], described[:, 1], described[:, 3] = 1.0, as_floats(mean), as_floats(var)
    _write_rows(source, target, described, eps, _affine(weight, bias))
    return y


def histogram(x: Tensor, shift: Array, scale: Array, offset: Array, bins: int) -> Array:
    source = _matrix(x, len(shift))
    mapping = np.column_stack([shift, scale, offset])
    counts = in_threads(
        lambda c: loops.histogram(source[c.where], mapping[c.rows], bins), chunks(*source.shape)
    )
    return np.array(counts).sum(axis=0)  # type: ignore[no-any-return]


def _matrix(x: Tensor, groups: int) -> Array:
    return stored(contiguous(x)).reshape(groups, -1)


def _matrices(x: Tensor, groups: int) -> tuple[Array, Array, Tensor]:
    """The input as a matrix, an output matrix, and the tensor that shares its memory."""
    ordered = contiguous(x)
    values = stored(ordered)
    # Reordering makes a copy, and then the output can take its place.
    output = allocate(values.shape, values.dtype) if ordered is x else values
    return values.reshape(groups, -1), output.reshape(groups, -1), as_tensor(output, x.dtype)


def _affine(weight: Tensor | None, bias: Tensor | None) -> Array:
    """A (weight, bias) row for each channel, or for each group."""
    if weight is None and bias is None:
        return _NO_AFFINE
    gamma = 1.0 if weight is None else as_floats(weight)
    beta = 0.0 if bias is None else as_floats(bias)
    affine = np.empty((*np.broadcast(gamma, beta).shape, 2))
    affine[..., 0], affine[..., 1] = gamma, beta
    return affine.reshape(-1, 2)


def _write_rows(x: Array, y: Array, described: Array, eps: float, affine: Array) -> None:
    in_threads(
        lambda c: loops.write(x[c.where], y[c.where], described[c.rows], c.rows.start, eps, affine),
        chunks(*x.shape),
    )


def _describe_rows(x: Array, eps: float) -> Array:
    height, width = x.shape
    parts = np.empty((pieces(width), height, 4))
    in_threads(
        lambda c: loops.describe(x[c.where], parts[c.piece, c.rows], eps), chunks(height, width)
    )
    return parts[0] if len(parts) == 1 else loops.merge(parts, width)

"""The portable kernel: torch operations that run on any device, and stay differentiable.

Values of 16 and 32 bits are worked on in float32, since Apple GPUs have no float64 and most others
have little. Each group is scaled by a power of two, so that squares stay in range, and its mean is
kept in two parts, so that an offset costs no digits. Per-group numbers use the widest dtype.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from instnorm_core.kernels.chunks import chunks
from instnorm_core.kernels.formats import FLOAT64_BOUND, Array

_EXPONENT_BITS = {
    torch.float32: (torch.int32, 0xFF << 23),
    torch.float64: (torch.int64, 0x7FF << 52),
}


class _Centred(NamedTuple):
    """`deviations` is x / unit - shift. Its mean is `residual`, and its variance is `var`."""

    deviations: Tensor
    unit: Tensor
    shift: Tensor
    residual: Tensor
    var: Tensor

    def std(self, eps: float) -> Tensor:
        padded = self.var + (torch.full_like(self.unit, eps**0.5) / self.unit).square()
        # A constant group would divide by 0 where eps is 0, or vanishes beside the group's unit.
        return torch.where(padded < torch.finfo(self.deviations.dtype).tiny, 1, padded).sqrt()


def error_bound(dtype: torch.dtype) -> float:
    return FLOAT64_BOUND if dtype == torch.float64 else 4


def normalize(
    x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    centred = _centre(x, groups, smallest_unit=eps**0.5)
    return _like(
        x, _standardize(centred.deviations, centred.residual, centred.std(eps), weight, bias)
    )


def backward(
    x: Tensor, dy: Tensor, groups: int, eps: float, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """dx = weight * rstd * (dy - mean(dy) - xhat * mean(dy * xhat)), for the normalized xhat."""
    centred = _centre(x, groups, smallest_unit=eps**0.5)
    std = centred.std(eps)
    xhat = _standardize(centred.deviations, centred.residual, std, None, None)
    std = torch.where(centred.var == 0, eps**0.5 or torch.inf, std * centred.unit)
    dy = dy.reshape(groups, -1).to(xhat.dtype)
    along, total = (dy * xhat).sum(1, keepdim=True), dy.sum(1, keepdim=True)
    size = xhat.shape[1]
    dx = _standardize(dy - xhat * (along / size), total / size, std, weight, None)
    return _like(x, dx), along, total


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    _, *columns = _centre(x, groups, smallest_unit=0.0)
    unit, shift, residual, var = (column[:, 0] for column in columns)
    return (shift + residual) * unit, var * unit * unit


def rescale(
    x: Tensor, mean: Tensor, var: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    rows = x.reshape(len(mean), -1).to(widest(x))
    mean, var = (column.to(rows)[:, None] for column in (mean, var))
    std = torch.where(var + eps == 0, torch.inf, (var + eps).sqrt())
    return _like(x, _standardize(rows - mean, torch.zeros_like(mean), std, weight, bias))


def histogram(x: Tensor, shift: Array, scale: Array, offset: Array, bins: int) -> Array:
    rows = x.reshape(len(shift), -1)
    rounded = torch.tensor(shift, dtype=widest(x)).numpy()
    mapping = rounded, scale, offset + (rounded - shift) * scale
    a, b, c = (torch.tensor(part, dtype=widest(x), device=x.device)[:, None] for part in mapping)
    counts = torch.zeros(bins + 4, dtype=torch.int64, device=x.device)
    for chunk in chunks(*rows.shape):
        values = rows[chunk.where]
        place = (values - a[chunk.rows]) * b[chunk.rows] + c[chunk.rows]
        slots = (place.clamp(-1, bins).floor() + 1).nan_to_num(bins + 2)
        slots = torch.where(values.isinf(), bins + 3, slots)
        counts += torch.bincount(slots.long().flatten(), minlength=bins + 4)
    return counts.cpu().numpy()


def widest(x: Tensor) -> torch.dtype:
    """The most precise dtype on `x`'s device."""
    return torch.float32 if x.is_mps else torch.float64


def _centre(x: Tensor, groups: int, smallest_unit: float) -> _Centred:
    rows = x.contiguous().reshape(groups, -1).to(torch.promote_types(x.dtype, torch.float32))
    low, high = rows.detach().aminmax(dim=1, keepdim=True)
    limits = torch.finfo(rows.dtype)
    largest = torch.maximum(-low, high).clamp(min=min(max(smallest_unit, limits.tiny), limits.max))
    unit = _power_of_two(largest)
    rows = rows / unit
    # The float nearest the mean. Clamping makes it exact for a constant group.
    shift = rows.detach().mean(dim=1, keepdim=True).clamp(low / unit, high / unit)
    shift = shift + (rows.detach() - shift).mean(dim=1, keepdim=True)
    rows = rows - shift
    residual = _mean(rows)  # No larger than the spread, so subtracting its square cancels little.
    var = _mean(rows.square()) - residual.square()
    return _Centred(rows, unit.to(var.dtype), shift.to(var.dtype), residual, var)


def _mean(rows: Tensor) -> Tensor:
    """Each row's mean, without the rounding error that a plain sum builds up after a large term.

    Every value is split at one bit position. The upper parts then add up exactly, in any order.
    """
    size = torch.linalg.vector_norm(rows.detach(), 1, dim=1, keepdim=True)
    splitter = 4 * _power_of_two(size)
    upper = (rows + splitter) - splitter
    high, low = (part.sum(dim=1, keepdim=True).to(widest(rows)) for part in (upper, rows - upper))
    return (high + low) / rows.shape[1]


def _power_of_two(values: Tensor) -> Tensor:
    """Round down to a power of two by clearing the mantissa, since Apple GPUs have no frexp."""
    integers, mask = _EXPONENT_BITS[values.dtype]
    return (values.view(integers) & mask).view(values.dtype)


def _standardize(
    rows: Tensor, centre: Tensor, std: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """(rows - centre) / std * weight + bias, in one pass over the rows."""

    def per_group(parameter: Tensor) -> Tensor:
        return parameter.to(std).flatten().repeat(len(rows) // parameter.numel())[:, None]

    scale = (1 if weight is None else per_group(weight)) / std
    offset = -centre * scale if bias is None else per_group(bias) - centre * scale
    largest = torch.finfo(rows.dtype).max  # An infinite scale would turn zeros into NaN.
    return torch.addcmul(offset.to(rows.dtype), rows, scale.clamp(-largest, largest).to(rows.dtype))


def _like(x: Tensor, rows: Tensor) -> Tensor:
    return rows.to(x.dtype).reshape(x.shape).contiguous()

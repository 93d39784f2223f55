"""The portable kernel: torch operations that run on any device, and stay differentiable.

Apple GPUs have no float64, so 16-bit and 32-bit input is worked on in float32 alone. Two things
keep that accurate: each group is scaled by a power of two, so that squares stay in range, and
its mean is kept in two parts, so that an offset costs no digits.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from instnorm_core.kernels.formats import Array
from instnorm_core.kernels.tiles import tiles

_EXPONENT_BITS = {
    torch.float32: (torch.int32, 0xFF << 23),
    torch.float64: (torch.int64, 0x7FF << 52),
}


class _Centred(NamedTuple):
    """Rows and their statistics, all in multiples of `unit`. The mean is `shift + residual`."""

    values: Tensor
    unit: Tensor
    shift: Tensor
    residual: Tensor
    var: Tensor


def normalize(
    x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """weight * (x - mean) / sqrt(var + eps) + bias, with each group's own statistics."""
    return _finish(_standardize(x, groups, eps)[0], x, weight, bias)


def backward(
    x: Tensor, dy: Tensor, groups: int, eps: float, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient for x, and each group's sums of dy * xhat and of dy.

    With xhat = (x - mean) * rstd: dx = weight * rstd * (dy - mean(dy) - xhat * mean(dy * xhat)).
    """
    xhat, rstd = _standardize(x, groups, eps)
    dy = dy.reshape(groups, -1).to(xhat.dtype)
    along, total = (dy * xhat).sum(1, keepdim=True), dy.sum(1, keepdim=True)
    dx = rstd * (dy - torch.addcmul(total, xhat, along) / xhat.shape[1])
    return _finish(dx, x, weight, None), along, total


def _standardize(x: Tensor, groups: int, eps: float) -> tuple[Tensor, Tensor]:
    """(x - mean) * rstd as a matrix, and rstd = 1 / sqrt(var + eps) as a column."""
    values, unit, _, _, var = _centre(x, groups, smallest_unit=eps**0.5)
    spread = var + (torch.full_like(unit, eps**0.5) / unit).square()
    # A constant group has no spread to divide by, or only an eps that was too small for its unit.
    std = torch.where(spread == 0, 1, spread).sqrt()
    return values / std, torch.where(var == 0, eps**-0.5 if eps else 0, 1 / std / unit)


def moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean and biased variance."""
    _, *columns = _centre(x, groups, smallest_unit=0.0)
    unit, shift, residual, var = (column[:, 0].to(widest(x)) for column in columns)
    return (shift + residual) * unit, var * unit * unit


def rescale(
    x: Tensor, mean: Tensor, var: Tensor, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`normalize` with a given mean and variance for each group."""
    rows = x.reshape(len(mean), -1).to(widest(x))
    mean, var = (column.to(rows)[:, None] for column in (mean, var))
    return _finish(
        (rows - mean) * torch.where(var + eps == 0, 0, (var + eps).rsqrt()), x, weight, bias
    )


def histogram(x: Tensor, shift: Array, scale: Array, offset: Array, bins: int) -> Array:
    """Count floor((x - shift) * scale + offset), whose three parameters have an entry per group.

    The counts are: below 0, each of the bins, from `bins` up, NaN, and infinite.
    """
    rows = x.reshape(len(shift), -1)
    rounded = torch.tensor(shift, dtype=widest(x)).numpy()
    lines = rounded, scale, offset + (rounded - shift) * scale
    a, b, c = (torch.tensor(line, dtype=widest(x), device=x.device)[:, None] for line in lines)
    counts = torch.zeros(bins + 4, dtype=torch.int64, device=x.device)
    for tile in tiles(*rows.shape):
        values = rows[tile.where]
        place = (values - a[tile.rows]) * b[tile.rows] + c[tile.rows]
        slots = (place.clamp(-1, bins).floor() + 1).nan_to_num(bins + 2)
        slots = torch.where(values.isinf(), bins + 3, slots)
        counts += torch.bincount(slots.long().flatten(), minlength=bins + 4)
    return counts.cpu().numpy()


def widest(x: Tensor) -> torch.dtype:
    """The most precise dtype on `x`'s device."""
    return torch.float32 if x.is_mps else torch.float64


def _centre(x: Tensor, groups: int, smallest_unit: float) -> _Centred:
    rows = x.reshape(groups, -1).to(torch.promote_types(x.dtype, torch.float32))
    low, high = rows.detach().aminmax(dim=1, keepdim=True)
    limits = torch.finfo(rows.dtype)
    largest = torch.maximum(-low, high).clamp(min=min(max(smallest_unit, limits.tiny), limits.max))
    integers, mask = _EXPONENT_BITS[rows.dtype]
    unit = (largest.view(integers) & mask).view(rows.dtype)
    rows = rows / unit
    # The float nearest the mean. Clamping makes it exact for a constant group.
    shift = _mean(rows.detach()).clamp(low / unit, high / unit)
    shift = shift + _mean(rows.detach() - shift)
    rows = rows - shift
    residual = _mean(rows)
    rows = rows - residual
    return _Centred(rows, unit, shift, residual, _mean(rows.square()))


def _mean(rows: Tensor) -> Tensor:
    return rows.mean(dim=1, keepdim=True)


def _finish(rows: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Apply the affine step, and give the result `x`'s shape and dtype."""
    width = rows.shape[1]
    if weight is not None:
        rows = rows.reshape(-1, len(weight), width) * weight.to(rows)[:, None]
    if bias is not None:
        rows = rows.reshape(-1, len(bias), width) + bias.to(rows)[:, None]
    return rows.to(x.dtype).reshape(x.shape).contiguous()

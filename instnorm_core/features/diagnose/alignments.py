"""The ways to pair y's values with x's and split both into groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.fits import Fits, fit
from instnorm_core.norm.layout import Layout

_FORMATS = (torch.bfloat16, torch.float16, torch.float32)  # From the coarsest.
MAX_GROUPS = 2**21  # Each takes some hundreds of bytes.
_SAMPLE = (8, 16, 128)  # The samples, channels and values of a quick first fit.
_ENOUGH = 128  # With fewer values, a cast must halve the error: a small gain could be luck.
_DIGITS_SAMPLE = 4096  # Values whose digits are inspected.
_CROOKED = 0.3  # y isn't linear in x if a fit leaves this share of its spread unexplained.


@dataclass(frozen=True)
class Alignment:
    """x and y as (samples, channels, values) views, and the cause that this pairing implies."""

    x: Tensor
    y: Tensor
    cause: str = ""
    how: str = ""
    fix: str = ""

    @property
    def has_channels(self) -> bool:
        """Whether the second axis is one that γ, β and running statistics could follow."""
        return self.cause != "wrong_axes"


def alignments(x: Tensor, y: Tensor, layout: Layout) -> Iterator[Alignment]:
    """Every alignment that the shapes allow, the intended one first."""
    n, c, shape, axis = layout.samples, layout.channels, layout.shape, int(layout.batched)
    to_last = (*shape[:axis], *layout.spatial, c)
    to_first = (*shape[:axis], shape[-1], *shape[axis:-1])
    if y.shape not in (shape, to_last, to_first):
        raise InstNormError(
            f"y must have x's shape, {shape}, or that shape with the channels moved, such as "
            f"{to_last}, but got {tuple(y.shape)}. Check that both come from the same layer and "
            "the same input, and which axis is the batch."
        )

    def first(tensor: Tensor, channels: int) -> Tensor:
        return tensor.view(n, channels, -1)

    def last(tensor: Tensor, channels: int) -> Tensor:
        return tensor.view(n, -1, channels).mT

    same, k = y.shape == shape, shape[-1]
    movable = layout.size > n * k  # With the last axis for channels, groups still have a spread.
    if same:
        yield Alignment(first(x, c), first(y, c))
    if y.shape == to_last or (same and c > 1):  # A buffer in that order may have got x's shape.
        reshape = "" if y.shape == to_last else f".reshape{to_last}"
        how, fix = "y has its channels last", f"y = np.moveaxis(y{reshape}, -1, {axis})"
        yield Alignment(first(x, c), last(y, c), "channels_last", how, fix)
    move = f"x = np.moveaxis(x, {axis}, -1)  # if x isn't channels-last already"
    if same and movable:
        how = "x's last axis was taken for the channels"
        yield Alignment(last(x, k), last(y, k), "channels_last", how, move)
    if y.shape == to_first and movable:
        how = "x's last axis was taken for the channels, and y has them first"
        fix = f"x = np.moveaxis(x, -1, {axis})  # before comparing"
        yield Alignment(last(x, k), first(y, k), "channels_last", how, fix)
    if not same:
        return
    if c > 2:  # Any two values lie on a line.
        how = "statistics were taken across the channels, at each position"
        yield Alignment(first(x, c).mT, first(y, c).mT, "wrong_axes", how)
    for kept in range(1, layout.dims):
        if 2 < (size := prod(layout.spatial[kept:])) < layout.group_size:
            how = f"statistics were taken over {' and '.join(layout.axes[axis + 1 + kept :])} alone"
            if kept == 1 and not layout.batched:
                how += ", as when x is read as batched"
            yield Alignment(x.view(n, -1, size), y.view(n, -1, size), "wrong_axes", how)


def linear_fits(alignment: Alignment) -> tuple[Fits, torch.dtype | None] | None:
    """Every group's fit, and the format that x was cast to. None if y isn't linear in x."""
    x, y = _sample(alignment.x), _sample(alignment.y)
    plain = fit(x, y)
    spread = np.hypot(plain.rms, plain.slope * np.sqrt(plain.var))
    telling = (spread > 0) & (plain.distinct > 2)

    def crookedness(fits: Fits) -> float:
        """The share of y's spread that is off the line, in a typical group."""
        shares = (fits.rms / spread)[telling & np.isfinite(fits.rms)]
        return float(np.median(shares)) if shares.size else np.inf

    cast, share = None, crookedness(plain) if telling.any() else 0.0
    gain = 0.9 if telling.sum() * x.shape[2] >= _ENOUGH else 0.5
    for dtype in _coarser(x.dtype):
        if (narrowed := crookedness(fit(x, y, dtype))) < gain * share:
            cast, share = dtype, narrowed
    if share > _CROOKED:
        return None
    return fit(alignment.x, alignment.y, cast), cast


def coarsest_format(y: Tensor) -> torch.dtype:
    """The format that y was computed in, to judge by the digits that a sample of it uses."""
    values = y.view(-1)[:: 1 + 2 * (y.numel() // (2 * _DIGITS_SAMPLE))].cpu()
    values = values[values.isfinite()]
    if len(values.abs().unique()) < 3:  # 0 and ±1 are in every format.
        return y.dtype
    exact = (d for d in _coarser(y.dtype) if values.to(d).to(y.dtype).equal(values))
    return next(exact, y.dtype)


def coarsest(*dtypes: torch.dtype) -> torch.dtype:
    return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)


def _coarser(dtype: torch.dtype) -> list[torch.dtype]:
    return [other for other in _FORMATS if other.itemsize < dtype.itemsize]


def _sample(view: Tensor) -> Tensor:
    """Odd steps, so that the values don't all fall in one column of an image."""
    steps = (-(-size // most) | 1 for size, most in zip(view.shape, _SAMPLE, strict=True))
    return view[tuple(slice(None, None, step) for step in steps)].cpu().contiguous()

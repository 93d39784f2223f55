"""What callers pass, checked and turned into tensors."""

import sys
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout

Values = TypeVar("Values", Array, Tensor)
Parameter = ArrayLike | Tensor | None

DTYPES = {
    "float32": torch.float32,
    "float64": torch.float64,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}
_FLOATS = frozenset(DTYPES.values())


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def float_tensor(x: Array | Tensor) -> Tensor:
    """`x` as a tensor that shares its memory wherever torch allows that."""
    if isinstance(x, Tensor):
        if x.dtype in _FLOATS and x.layout == torch.strided:
            return x
        got = dtype_name(x.dtype) if x.layout == torch.strided else "a sparse tensor"
    elif isinstance(x, np.ma.MaskedArray):
        got = "a masked array, whose mask would be ignored"
    elif isinstance(x, np.ndarray):
        if x.dtype.char in "efd":
            return from_array(x)
        got = x.dtype.name
    else:
        got = f"a {type(x).__name__}"
    raise InstNormError(
        f"The input must be an array or a tensor of {', '.join(DTYPES)}, but got {got}. "
        "Convert it first, for example with np.asarray(x, np.float32) or x.float()."
    )


def from_array(x: Array) -> Tensor:
    """Any numeric array as a tensor, copied only if torch can't address it."""
    whole_steps = all(stride >= 0 and stride % x.itemsize == 0 for stride in x.strides)
    if not (x.dtype.isnative and x.flags.aligned and whole_steps):
        x = x.astype(x.dtype.newbyteorder("="), order="C")
    # from_numpy warns about read-only arrays, although nothing here writes to its input.
    return torch.from_numpy(x) if x.flags.writeable else from_dlpack(x)


def channels_first(x: Tensor, batched: bool) -> Tensor:
    """A view of (N, ..., C) as (N, C, ...) or, unbatched, of (..., C) as (C, ...)."""
    return x.movedim(-1, 1 if batched else 0)


def like(result: Tensor, x: Values) -> Values:
    """`result` as an array if `x` is one, and otherwise as it is."""
    return result if isinstance(x, Tensor) else result.numpy(force=True)


def checked_eps(eps: Any) -> float:
    if not is_between(eps, 0, sys.float_info.max):
        raise InstNormError(
            f"eps must be a finite number, 0 or more, but got {eps!r}. torch's default is 1e-5."
        )
    return float(eps)


def is_between(value: Any, low: float, high: float) -> bool:
    """Whether `value` is a single number from `low` to `high`."""
    try:
        return bool(low <= value) and float(value) <= high
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return False


def checked_affine(name: str, values: Parameter, layout: Layout) -> Tensor | None:
    """γ or β, with a number for each channel or for each group, or None."""
    return None if values is None else _checked(name, values, layout.channels, layout.stats_shape)


def checked_running(running: Any, channels: int) -> tuple[Tensor, Tensor]:
    """Running statistics: a mean and a variance for each channel."""
    rule = "Running statistics are a (mean, var) pair"
    if not isinstance(running, tuple | list) or len(running) != 2:
        raise InstNormError(f"{rule}, but got a {type(running).__name__}. Pass Stats(mean, var).")
    if running[0] is None or running[1] is None:
        raise InstNormError(f"{rule}, but got None in it. An untracked layer has running=None.")
    mean = _checked("The running mean", running[0], channels)
    var = _checked("The running variance", running[1], channels)
    if (var < 0).any():
        raise InstNormError(f"{rule}, but got a negative variance. Are the two swapped?")
    return mean, var


def _checked(name: str, values: Any, channels: int, per_group: tuple[int, ...] = ()) -> Tensor:
    """`values` as a tensor of shape (channels,), or of the shape `per_group` if that is given."""
    try:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, float))
    except (TypeError, ValueError):
        got = f"a {type(values).__name__} that isn't numbers."
    else:
        if tensor.shape == (channels,) or (per_group and tensor.shape == per_group):
            return tensor
        got = (
            f"shape {tuple(tensor.shape)}. Reshape it, or check `batched` and `channels_last`, "
            "which decide which axis holds the channels."
        )
    other = f", or per sample and channel, shape {per_group}" if per_group[1:] else ""
    raise InstNormError(
        f"{name} needs one number per channel, shape ({channels},){other}, but got {got}"
    )

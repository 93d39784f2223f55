"""What callers pass, checked and turned into tensors."""

import sys
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array, stored
from instnorm_core.norm.gradients import follower
from instnorm_core.norm.layout import Layout, layout_of
from instnorm_core.norm.tracing import is_traced, shape_of, traced_layout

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


def read_input(
    x: Array | Tensor, batched: bool, channels_last: bool
) -> tuple[Tensor, Layout, bool]:
    """`x` as a channels-first tensor, its layout, and whether it is being traced."""
    tensor = float_tensor(x)
    if traced := is_traced(tensor):
        layout = traced_layout(tensor, batched, channels_last)
    else:
        layout = layout_of(tensor.shape, batched, channels_last)
    return channels_first(tensor, batched) if channels_last else tensor, layout, traced


def coarsest(*dtypes: torch.dtype) -> torch.dtype:
    """The floating-point format with the fewest digits."""
    return max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)


def float_tensor(x: Array | Tensor, name: str = "The input") -> Tensor:
    """`x` as a tensor that shares its memory wherever torch allows that.

    Another framework's array, such as JAX's, is converted by `np.asarray`. Errors call it `name`.
    """
    if isinstance(x, Tensor):
        dense = x.layout == torch.strided and not x.is_nested
        if dense and x.dtype in _FLOATS:
            return x
        got = dtype_name(x.dtype) if dense else "a sparse or nested tensor"
    elif isinstance(x, np.ma.MaskedArray):
        got = "a masked array, whose mask would be ignored"
    elif hasattr(x, "__array__"):
        try:
            array = np.asarray(x)
        except (TypeError, ValueError, RuntimeError):
            got = f"a {type(x).__name__} that NumPy can't convert"
        else:
            if array.dtype.char in "efd":
                return from_array(array)
            if (got := array.dtype.name) == "bfloat16":  # From ml_dtypes, which torch doesn't know.
                return from_array(array.view(np.int16)).view(torch.bfloat16)
    else:
        got = f"a {type(x).__name__}"
    raise InstNormError(
        f"{name} must be an array or a tensor of {', '.join(DTYPES)}, but got {got}. "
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
    return x.movedim(x.ndim - 1, 1 if batched else 0)


def like(result: Tensor, x: Values) -> Values:
    """`result` as it is if `x` is a tensor, and otherwise as a NumPy array."""
    if isinstance(x, Tensor):
        return result
    if result.dtype == torch.bfloat16:  # NumPy knows the name, since `x` was such an array.
        return stored(result).view("bfloat16")
    return result.numpy(force=True)


def checked_eps(eps: Any) -> float:
    if not is_between(eps, 0.0, sys.float_info.max):
        raise InstNormError(
            f"eps must be a finite number, 0 or more, but got {eps!r}. torch's default is 1e-5."
        )
    return float(eps)


def is_between(value: Any, low: float, high: float) -> bool:
    """Whether `value` is a single number from `low` to `high`."""
    try:
        return float(value) <= high if low <= value else False
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return False


def checked_affine(name: str, values: Parameter, layout: Layout) -> Tensor:
    """γ or β, with a number for each channel or for each group."""
    return _checked(name, values, layout.channels, layout.stats_shape)


def checked_running(running: Any, channels: int) -> tuple[Tensor, Tensor]:
    """Running statistics: a mean and a variance for each channel."""
    rule = "Running statistics are a (mean, var) pair"
    if not isinstance(running, tuple | list) or len(running) != 2:
        raise InstNormError(f"{rule}, but got a {type(running).__name__}. Pass Stats(mean, var).")
    if running[0] is None or running[1] is None:
        raise InstNormError(f"{rule}, but got None in it. An untracked layer has running=None.")
    mean = _checked("The running mean", running[0], channels)
    var = _checked("The running variance", running[1], channels)
    readable = not is_traced(var) and follower(var) != "transform"
    if readable and (var < 0).any():
        raise InstNormError(f"{rule}, but got a negative variance. Are the two swapped?")
    return mean, var


def _checked(name: str, values: Any, channels: int, per_group: tuple[int, ...] = ()) -> Tensor:
    """`values` as a tensor of shape (channels,), or of the shape `per_group` if that is given."""
    try:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, float))
    except (TypeError, ValueError):
        got = f"a {type(values).__name__} that isn't numbers."
    else:
        shape = shape_of(tensor)
        if shape == (per_group if len(shape) == len(per_group) == 2 else (channels,)):
            return tensor
        got = (
            f"shape {tuple(shape)}. Reshape it, or check `batched` and `channels_last`, "
            "which decide which axis holds the channels."
        )
    other = f", or per sample and channel, shape {per_group}" if per_group[1:] else ""
    raise InstNormError(
        f"{name} needs one number per channel, shape ({channels},){other}, but got {got}"
    )

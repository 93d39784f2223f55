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

Values = TypeVar("Values", Array, Tensor)
PerChannel = ArrayLike | Tensor | None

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


def per_channel(name: str, values: PerChannel, channels: int) -> Tensor | None:
    """A parameter with one number for each channel, or None."""
    if values is None:
        return None
    rule = f"{name} needs one number per channel, shape ({channels},)"
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, dtype=np.float64))
        except (TypeError, ValueError):
            got = type(values).__name__
            raise InstNormError(f"{rule}, but got a {got} that isn't numbers.") from None
    if values.shape != (channels,):
        raise InstNormError(
            f"{rule}, but got shape {tuple(values.shape)}. Flatten it, or check `batched`, "
            "which decides which axis holds the channels."
        )
    return values


def checked_running(running: Any, channels: int) -> tuple[Tensor, Tensor]:
    """Running statistics: a mean and a variance for each channel."""
    rule = "Running statistics are a (mean, var) pair"
    if not isinstance(running, tuple | list) or len(running) != 2:
        raise InstNormError(f"{rule}, but got a {type(running).__name__}. Pass Stats(mean, var).")
    mean = per_channel("The running mean", running[0], channels)
    var = per_channel("The running variance", running[1], channels)
    if mean is None or var is None:
        raise InstNormError(f"{rule}, but got None in it. An untracked layer has running=None.")
    if (var < 0).any():
        raise InstNormError(f"{rule}, but got a negative variance. Are the two swapped?")
    return mean, var

"""Whatever a file stores, as a tensor of one of the four float formats."""

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files.entry import Notes
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.inputs import DTYPES, dtype_name


def to_floats(values: Array | Tensor, notes: Notes) -> Tensor:
    """A contiguous, writable tensor. Floats that are already so are not copied."""
    if isinstance(values, Tensor):
        if values.is_floating_point() or values.is_quantized or values.is_complex():
            return _from_torch(values, notes)
        values = values.numpy(force=True)
    require_real(values.dtype)
    return torch.from_numpy(np.require(values, _float_for(values, notes), ["C", "W", "A"]))


def bytes_per_value(stored: np.dtype | torch.dtype, *, copied: bool = False) -> int:
    """The memory for a stored value and for the copies, if any, that `to_floats` makes of it.

    `copied` says that the values are read-only or out of order, so that even floats are copied.
    """
    size = stored.itemsize
    converted = str(stored).removeprefix("torch.") not in DTYPES
    return size + copied * size + converted * (4 if size < 4 else 8)


def is_compact(tensor: Tensor) -> bool:
    """Whether a tensor is in order and has its memory to itself, unlike a slice."""
    dense = tensor.layout == torch.strided and tensor.is_contiguous()
    return dense and tensor.untyped_storage().nbytes() == tensor.nbytes


def require_real(dtype: np.dtype) -> None:
    if dtype.kind in "biuf":
        return
    if dtype.hasobject:
        raise _not_real("pickled Python objects, which could run code", "Save a numeric array")
    if dtype.kind == "c":
        raise _not_real(dtype.name, "Save its real part or its magnitude")
    if dtype.kind == "V" and not dtype.names:
        raise _not_real("raw bytes, which is how NumPy saves bfloat16", "Save it as float32")
    raise _not_real("text" if dtype.kind in "SU" else str(dtype), "Save it as float32")


def _not_real(held: str, fix: str) -> InstNormError:
    return InstNormError(f"An array must hold real numbers, but this one holds {held}. {fix}.")


def _float_for(values: Array, notes: Notes) -> np.dtype:
    """The narrowest of float32 and float64 that holds the values exactly."""
    stored = values.dtype
    if stored.char in "efd":
        return stored.newbyteorder("=")
    if stored.kind == "f":
        notes.append(f"Rounded from {stored.name} to float64.")
        return np.dtype(np.float64)
    largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    dtype = np.dtype(np.float32 if largest <= 2**24 else np.float64)
    rounded = ", which rounds the values past 2^53" if largest > 2**53 else ""
    notes.append(f"Converted from {stored.name} to {dtype}{rounded}.")
    return dtype


def _from_torch(tensor: Tensor, notes: Notes) -> Tensor:
    stored = dtype_name(tensor.dtype)
    if tensor.is_complex():
        raise _not_real(stored, "Save its real part or its magnitude")
    if "float4" in stored:
        raise _not_real(f"packed pairs, {stored}", "Save it as float32")
    if stored not in DTYPES:
        verb = "Dequantized" if tensor.is_quantized else "Converted"
        notes.append(f"{verb} from {stored} to float32.")
        ordered = tensor.contiguous()  # While the values are still narrow.
        tensor = ordered.dequantize() if ordered.is_quantized else ordered.float()
    tensor = tensor.detach().resolve_neg()
    # A slice would keep the whole tensor that it was cut from in memory.
    return tensor if is_compact(tensor) else tensor.clone(memory_format=torch.contiguous_format)

"""Reading and writing the four float formats from Numba, which knows only two of them.

A kernel sees float16 as int16 and bfloat16 as uint16, and converts each value in a register.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
# In rounding units. For float64 input the reference is no more precise, so its error is included.
FLOAT64_BOUND = 64

_instruction: Callable[..., Callable[..., Any]] = intrinsic
_BITS = {torch.float16: torch.int16, torch.bfloat16: torch.uint16}
_HALF, _FLOAT, _DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
_INT16, _INT32 = ir.IntType(16), ir.IntType(32)


@dataclass(slots=True)
class _Exported:
    """A tensor for `np.from_dlpack`, without the checks that make `Tensor.__dlpack__` slow."""

    tensor: torch.Tensor

    def __dlpack__(self, **_: object) -> Any:
        return torch._C._to_dlpack_versioned(self.tensor)


def stored(x: torch.Tensor) -> Array:
    """A tensor's values as kernels take them. A CPU tensor is not copied.

    Through DLPack, because a tensor can never be resized again once `.numpy()` has seen it.
    """
    if not x.is_cpu or x.is_neg() or not x.data_ptr():  # autograd's zeros can have no memory.
        x = x.detach().to("cpu", copy=True)
    bits = _BITS.get(x.dtype)
    return np.from_dlpack(_Exported(x if bits is None else x.detach().view(bits)))


def as_tensor(values: Array, dtype: torch.dtype) -> torch.Tensor:
    """The inverse of `stored`."""
    tensor = torch.from_numpy(values)
    return tensor.view(dtype) if dtype in _BITS else tensor


def as_floats(x: torch.Tensor) -> NDArray[np.float64]:
    """A float64 copy of a small tensor. It is converted on the host, which Apple GPUs need."""
    native = x.dtype in (torch.float32, torch.float64)
    return stored(x).astype(float) if native else x.detach().cpu().double().numpy()


@_instruction
def widen(_typing: Any, value: Any) -> Any:
    """A stored value as float64."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (result,) = arguments
        if value == types.int16 and not _converts_halves(context):
            return context.compile_internal(builder, _from_half, types.float64(value), arguments)
        if value == types.int16:
            result = builder.fpext(builder.bitcast(result, _HALF), _FLOAT)
        elif value == types.uint16:
            result = builder.bitcast(builder.shl(builder.zext(result, _INT32), _INT32(16)), _FLOAT)
        return builder.fpext(result, _DOUBLE)

    return types.float64(value), generate


@_instruction
def narrow(_typing: Any, value: Any, array: Any) -> Any:
    """A float64 rounded to the format of `array`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float64:
            return arguments[0]
        if array.dtype == types.int16 and not _converts_halves(context):
            return context.compile_internal(
                builder, _to_half, types.int16(types.float64), arguments[:1]
            )
        single = builder.fptrunc(arguments[0], _FLOAT)
        if array.dtype == types.float32:
            return single
        if array.dtype == types.int16:
            return builder.bitcast(builder.fptrunc(single, _HALF), _INT16)
        bits = builder.bitcast(single, _INT32)
        odd = builder.and_(builder.lshr(bits, _INT32(16)), _INT32(1))  # Ties go to even.
        rounded = builder.lshr(builder.add(builder.add(bits, _INT32(0x7FFF)), odd), _INT32(16))
        is_nan = builder.fcmp_unordered("uno", single, single)
        return builder.trunc(builder.select(is_nan, _INT32(0x7FC0), rounded), _INT16)

    return array.dtype(types.float64, array), generate


@_instruction
def working(_typing: Any, value: Any, array: Any) -> Any:
    """A float in the format used to compute on `array`: float32 for 16 bits, or else float64."""
    result = types.float32 if array.dtype.bitwidth == 16 else types.float64

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], value, result)

    return result(value, array), generate


def _converts_halves(context: Any) -> bool:
    """Without F16C, as in some virtual machines, LLVM's own conversion aborts the process."""
    triple, _, features = context.codegen().magic_tuple()
    return not triple.startswith("x86") or "+f16c" in features


def _from_half(bits: int) -> float:
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    size = math.ldexp(fraction + 1024.0 * (exponent > 0), max(exponent, 1) - 25)
    if exponent == 31:
        size = math.nan if fraction else math.inf
    return -size if bits < 0 else size


def _to_half(value: float) -> int:
    if math.isnan(value):
        return 0x7E00
    size = min(abs(value), 65536.0)  # 2^16 comes out as infinity's bits.
    exponent = math.frexp(max(size, 2.0**-14))[1]
    return ((exponent + 13) << 10) + round(math.ldexp(size, 11 - exponent)) - 0x8000 * (value < 0)

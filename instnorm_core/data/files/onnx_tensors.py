"""ONNX's .pb files, each one serialized TensorProto, as in a model's test_data_set folders."""

import io
import re
from math import prod
from typing import BinaryIO

import numpy as np
from torch import Tensor

from instnorm_core.data.files.entry import HEAD_BYTES, Entries, Entry, Notes
from instnorm_core.data.files.floats import bytes_per_value
from instnorm_core.errors import InstNormError, import_extra
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.inputs import float_tensor

# Protobuf has no magic number, but writes fields in order. A tensor starts with its sizes, one by
# one or packed, and its type. Its values, name, description or external location come next.
SIGNATURE = (
    rb"((\x08[\x80-\xff]*[\0-\x7f])*|\x0a[\x01-\x20].{1,32}?)\x10[\x01-\x3f]"
    rb"(?=[\x22\x2a\x32\x3a\x42\x4a\x52\x5a\x62\x6a]|\Z)"
)
# All but float32 and float64 may be stored as a list of integers. Protobuf holds each in up to
# 8 bytes, and doubles the list's memory as it grows.
_PARSED_BYTES = 32


def onnx_tensor(file: BinaryIO) -> Entries:
    onnx = import_extra("onnx")
    start = re.match(SIGNATURE, file.read(HEAD_BYTES), re.DOTALL)
    header = onnx.TensorProto.FromString(start[0] if start else b"")
    shape, stored = tuple(header.dims), onnx.helper.tensor_dtype_to_np_dtype(header.data_type)
    size = file.seek(0, io.SEEK_END)

    def read(notes: Notes) -> Array | Tensor:
        file.seek(0)
        tensor = onnx.TensorProto.FromString(file.read())
        if onnx.external_data_helper.uses_external_data(tensor):
            raise InstNormError("Its values are in another file. Save it without external data.")
        if tensor.data_type == onnx.TensorProto.STRING:
            return np.array("")  # To be refused as any text is.
        values: Array = onnx.numpy_helper.to_array(tensor).reshape(shape)
        if stored.name == "bfloat16":
            return float_tensor(values.copy())
        if stored.type.__module__ == "ml_dtypes":  # Floats and integers of 8 bits or fewer.
            notes.append(f"Converted from {stored.name} to float32.")
            return values.astype(np.float32)
        return values

    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    parsed = 0 if stored in (np.float32, np.float64) else _PARSED_BYTES
    peak = size + prod(shape) * (parsed + bytes_per_value(stored, copied=True))
    return {"": Entry(shape, read, peak)}

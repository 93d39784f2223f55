"""Tensors from users' files."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.inputs import from_array
from instnorm_core.layer import Layer
from instnorm_core.layout import require_within_limit

EXTENSIONS = (".npy",)


@dataclass(frozen=True, eq=False)
class Loaded:
    """A tensor, where it came from, and what was done to it on the way. It compares by identity."""

    name: str
    tensor: Tensor
    notes: tuple[str, ...] = ()
    layer: Layer | None = None  # Where the tensor was captured as a layer's input.


def read_tensor(file: BinaryIO, name: str) -> Loaded:
    """Read an open .npy file. Its header is checked before anything is allocated."""
    try:
        version = np.lib.format.read_magic(file)
        header = (
            np.lib.format.read_array_header_1_0
            if version == (1, 0)
            else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = header(file)
        require_within_limit(shape)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise InstNormError(
                f"{name} must hold real numbers, but holds {dtype}. Save it as float32."
            )
        file.seek(0)
        array = np.load(file, allow_pickle=False)
    except InstNormError:
        raise
    except (ValueError, EOFError) as error:
        raise InstNormError(
            f"{name} isn't a whole .npy file ({error}). Save it again with np.save."
        ) from None
    if dtype.kind == "f":
        return Loaded(name, from_array(array))
    floats = array.astype(np.result_type(dtype, np.float32))
    return Loaded(name, from_array(floats), (f"Converted from {dtype.name} to {floats.dtype}.",))

"""Plain arrays: .npy, .npz and .safetensors."""

import io
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from tempfile import NamedTemporaryFile
from typing import IO, Any, BinaryIO

import numpy as np
from torch import Tensor

from instnorm_core.data.files.entry import Entries, Entry, Notes
from instnorm_core.data.files.floats import bytes_per_value, require_real
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import require_within_limit

# NumPy types that take as much memory to load. All other types have one byte, or less.
_SAFETENSORS_DTYPES = {"BF16": "f2", "C64": "c8"} | {
    f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "FIU" for size in (2, 4, 8)
}


def npy(file: BinaryIO) -> Entries:
    """Repeated calls of np.save on one open file leave several arrays in it, end to end."""

    def read(start: int, _notes: Notes) -> Array:
        file.seek(start)
        return _npy_values(file)

    found: list[Entry] = []
    start, size = 0, file.seek(0, io.SEEK_END)
    while start < size:
        file.seek(start)
        shape, dtype, peak = _npy_header(file)
        require_real(dtype)  # An array of objects is a pickle, whose length is unknown.
        found.append(Entry(shape, partial(read, start), peak))
        start = file.tell() + prod(shape) * dtype.itemsize
    if start > size:
        require_within_limit(shape)
        raise EOFError(f"its header promises {start:,} bytes, and it has {size:,}")
    return {f"arr_{i}" if found[1:] else "": entry for i, entry in enumerate(found)}


def npz(archive: zipfile.ZipFile) -> Entries:
    def entry(member: str) -> Entry:
        def read(_notes: Notes) -> Array:
            require_real(dtype)
            with archive.open(member) as stream:
                values = _npy_values(stream)
                if stream.read(1):  # Reading to the end makes zipfile verify the checksum.
                    raise ValueError(f"{member} is longer than its header says")
            return values

        with archive.open(member) as stream:
            shape, dtype, peak = _npy_header(stream)
        return Entry(shape, read, peak)

    members = (name for name in archive.namelist() if name.endswith(".npy"))
    return {member.removesuffix(".npy"): entry(member) for member in members}


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype, int]:
    """The shape, the dtype, and the memory that reading the array takes."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, dtype, prod(shape) * bytes_per_value(dtype, copied=fortran)


def _npy_values(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


def safetensors(file: BinaryIO) -> Entries:
    from safetensors import safe_open

    # A memory map would tie the tensor to a file that its owner may overwrite.
    with _path_of(file) as path:
        opened: Any = safe_open(path, "pt", backend="pread")

    def read(key: str, notes: Notes) -> Tensor:
        if "instnorm.version" in (opened.metadata() or {}):
            notes.append("This is a model capture: upload it on Layers to apply its settings.")
        return opened.get_tensor(key)  # type: ignore[no-any-return]

    def entry(key: str) -> Entry:
        part = opened.get_slice(key)
        shape, stored = tuple(part.get_shape()), _SAFETENSORS_DTYPES.get(part.get_dtype(), "i1")
        return Entry(shape, partial(read, key), prod(shape) * bytes_per_value(np.dtype(stored)))

    return {key: entry(key) for key in opened.offset_keys()}


@contextmanager
def _path_of(file: BinaryIO) -> Iterator[str]:
    """safetensors reads single tensors only from a path, so an upload is copied to one."""
    if isinstance(file, io.BufferedReader) and isinstance(file.name, str):
        yield file.name
        return
    with NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name

"""torch's files, whatever they are named, read without running their pickled code."""

import io
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from pathlib import PurePosixPath
from threading import Lock
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files.entry import Entries, Entry, Notes, require_bytes_within_limit
from instnorm_core.data.files.floats import bytes_per_value, is_compact
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array

LEGACY_SIGNATURE = rb"\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # Before torch 1.6.
_FIX = "Save tensors alone: torch.save(x, path), or torch.save(model.state_dict(), path)."
_SPARSE = "Tensors must be dense, but it holds a sparse one. Save x.to_dense()."
_PICKLE_COPIES = 4  # A NumPy array is pickled as text, which is read, decoded and encoded.
_SMALL_PICKLE_BYTES = 2**24


class _StandIn:
    """Takes the place of a pickled object, and only keeps what it would have been built from.

    The real classes stay off the allow-list, since NumPy's can be made to read raw pointers.
    """

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ArrayStandIn(_StandIn):
    def values(self) -> Array | None:
        """The array, if it holds plain numbers."""
        _, shape, pickled_dtype, fortran, data = self.state
        if (dtype := _dtype(pickled_dtype)).kind not in "biuf":
            return None
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def _scalar(pickled_dtype: Any, data: bytes) -> object:
    """A NumPy number or string as a Python one, since it may be a key."""
    dtype = _dtype(pickled_dtype)
    return np.frombuffer(data, dtype).item() if dtype.kind in "biufU" and dtype.itemsize else ""


def _dtype(pickled: _StandIn | np.dtype) -> np.dtype:
    """Only the type's name and its byte order are taken from the file."""
    if isinstance(pickled, np.dtype):
        return pickled
    return np.dtype(str(pickled.arguments[0])).newbyteorder(pickled.state[1])


_PATHS = "PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"
_OBJECTS = [
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "types.SimpleNamespace"),
    *("datetime.date", "datetime.datetime", "datetime.timedelta", "datetime.timezone"),
    *("builtins.range", "builtins.slice", "builtins.frozenset", "torch.torch_version.TorchVersion"),
    *("builtins.list", "builtins.dict", "builtins.int", "builtins.float"),  # Of a defaultdict.
]
# By the names that pickles use for them, which differ between versions of NumPy and Python.
_STAND_INS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(_OBJECTS, _StandIn),
    "builtins.bytes": lambda: b"",  # Only empty ones are pickled by name.
    "collections.defaultdict": lambda *_factory: {},
    **{f"numpy.{core}.multiarray._reconstruct": _ArrayStandIn for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"pathlib.{inner}{path}": PurePosixPath for inner in ("", "_local.") for path in _PATHS},
}
_allow_list_lock = Lock()  # torch has one list for all threads.


def zipped_checkpoint(file: BinaryIO, archive: zipfile.ZipFile) -> Entries:
    records = archive.infolist()
    unpacked = sum(record.file_size for record in records)
    require_bytes_within_limit(unpacked, "this one unpacks to")
    if any(record.filename.endswith("/constants.pkl") for record in records):
        raise InstNormError(f"It is a TorchScript model, which could run code. {_FIX}")
    pickled = sum(record.file_size for record in records if record.filename.endswith(".pkl"))
    if pickled > max(file.seek(0, io.SEEK_END), _SMALL_PICKLE_BYTES):  # Listing keys unpacks it.
        raise InstNormError(
            f"It was compressed after torch wrote it, and its pickle unpacks to {pickled:,} bytes. "
            "Use the file as torch.save wrote it."
        )
    return _entries(file, unpacked)


def legacy_checkpoint(file: BinaryIO) -> Entries:
    return _entries(file, file.seek(0, io.SEEK_END))


def _entries(file: BinaryIO, unpacked: int) -> Entries:
    """Arrays at any depth, under keys like "model/w". Reading one loads all of them."""

    def read(key: str, _notes: Notes) -> Array | Tensor:
        values = _arrays(file)[key]
        if isinstance(values, Tensor) and values.layout != torch.strided:
            raise InstNormError(_SPARSE)
        if isinstance(values, Tensor) and values.is_meta:
            raise InstNormError("It is a meta tensor, with a shape but no values. Save a real one.")
        return values

    with torch.serialization.skip_data():
        found = _arrays(file)
    dense = (a for a in found.values() if isinstance(a, Tensor) and a.layout == torch.strided)
    storages = {s.data_ptr(): s.nbytes() for s in map(Tensor.untyped_storage, dense)}
    pickled = max(0, unpacked - sum(storages.values()))

    def peak(values: Array | Tensor) -> int:
        copied = not (isinstance(values, Tensor) and is_compact(values))
        copy_bytes = bytes_per_value(values.dtype, copied=copied) - values.itemsize
        return unpacked + _PICKLE_COPIES * pickled + prod(values.shape) * copy_bytes

    return {key: Entry(tuple(a.shape), partial(read, key), peak(a)) for key, a in found.items()}


def _arrays(file: BinaryIO) -> dict[str, Array | Tensor]:
    file.seek(0)
    try:
        with _allow_list_lock, torch.serialization.safe_globals(_stand_ins()):
            content = torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise InstNormError(
                f"It holds a pickled object, {named[1][:80]}, which could run code. {_FIX}"
            ) from None
        raise InstNormError(
            f"It is damaged, or its pickle holds more than torch can read safely. {_FIX} "
            "Leave pickle_protocol at its default."
        ) from None
    except RuntimeError as error:
        if re.search("index|indices", str(error)):  # torch 2.14 checks even those it has skipped.
            raise InstNormError(_SPARSE) from None
        raise
    arrays: dict[str, Array | Tensor] = {}
    for key, values in _walk(content, (), set()):
        while key in arrays:  # Such as 1 beside "1".
            key += "'"
        arrays[key] = values
    return arrays


def _stand_ins() -> list[Any]:
    """Additions to torch's allow-list. A name that the program has allowed itself is left alone."""
    taken = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in torch.serialization.get_safe_globals()
    }
    return [(stand_in, name) for name, stand_in in _STAND_INS.items() if name not in taken]


def _walk(
    value: object, path: tuple[object, ...], seen: set[int]
) -> Iterator[tuple[str, Array | Tensor]]:
    if isinstance(value, _StandIn):  # A Namespace's state is the dictionary of its attributes.
        value = value.values() if isinstance(value, _ArrayStandIn) else value.state
    if isinstance(value, Tensor | np.ndarray):
        yield "/".join(map(str, path)), value
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))  # A container may hold itself.
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, (*path, key), seen)

"""torch's .pt and .pth files, read without running their pickled code."""

import pickle
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import torch
from torch import Tensor

from instnorm_core.data.files.entry import Entries, Entry, Notes, require_bytes_within_limit
from instnorm_core.errors import InstNormError

# A zip of records in one folder, or the pickled magic number of the format before torch 1.6.
SIGNATURE = (
    rb"PK\x03\x04.{26}[^\0]*?/(data\.pkl|data/|byteorder|\.?version|\.data/|\.format_|code/)"
    rb"|\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
)
_FIX = "Save tensors alone: torch.save(x, path), or torch.save(model.state_dict(), path)."
_SPARSE = "Tensors must be dense, but it holds a sparse one. Save x.to_dense()."


def checkpoint(file: BinaryIO) -> Entries:
    """Tensors at any depth of dictionaries, lists and tuples, under keys like "model/w"."""

    def read(key: str, _notes: Notes) -> Tensor:
        tensor = _tensors(file)[key]
        if tensor.layout != torch.strided:
            raise InstNormError(_SPARSE)
        if tensor.is_meta:
            raise InstNormError("It is a meta tensor, with a shape but no values. Save a real one.")
        return tensor

    if file.read(2) == b"PK":
        records = zipfile.ZipFile(file).infolist()
        require_bytes_within_limit(sum(r.file_size for r in records), "this one unpacks to")
        if any(record.filename.endswith("/constants.pkl") for record in records):
            raise InstNormError(f"It is a TorchScript model, which could run code. {_FIX}")
    with torch.serialization.skip_data():
        shapes = {key: tuple(tensor.shape) for key, tensor in _tensors(file).items()}
    return {key: Entry(shape, partial(read, key)) for key, shape in shapes.items()}


def _tensors(file: BinaryIO) -> dict[str, Tensor]:
    file.seek(0)
    try:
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
    tensors: dict[str, Tensor] = {}
    for key, tensor in _walk(content, (), set()):
        while key in tensors:  # Such as 1 beside "1".
            key += "'"
        tensors[key] = tensor
    return tensors


def _walk(value: object, path: tuple[object, ...], seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield "/".join(map(str, path)), value
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))  # A container may hold itself.
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, (*path, key), seen)

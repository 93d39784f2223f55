"""A capture, and its file. docs/captures.md describes the format.

Users keep these files, so every release reads every version up to its own.
"""

import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from instnorm_core.data.files.entry import MAX_BYTES
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import as_floats, stored
from instnorm_core.norm.inputs import float_tensor
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import layout_of, require_within_limit
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import count

VERSION = 1
_VERSION_KEY, _LAYERS_KEY = "instnorm.version", "instnorm.layers"
_FIELDS = {
    "name": (str,),
    "batched": (bool,),
    "eps": (float, int),
    "training": (bool,),
    "tensors": (dict,),
}
_PARAMETERS = ("weight", "bias", "running_mean", "running_var")
_MAX_HEADER_BYTES = 10**8  # safetensors' own limit.
_HEADER_BYTES_PER_TENSOR = 256  # More than a key, a dtype, a shape and two offsets take.
# Measured peaks of surveying and comparing, rounded up. Both work on one layer at a time.
_WORK_BYTES_PER_VALUE, _WORK_BYTES_PER_GROUP, _BYTES_PER_LAYER = 16, 400, 10_000
_HOW_TO_MAKE = "Make one with capture(model, example_input).save(path)."
_DAMAGE = (SafetensorError, ValueError, TypeError, LookupError, RecursionError)
_HOW_TO_SHRINK = "Capture fewer layers with layers=, or use a smaller example input."


@dataclass(frozen=True, eq=False)
class Call:
    """One call of one layer: what went in, and the settings that it ran with."""

    name: str
    input: Tensor
    layer: Layer

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The input and the parameters, under the names that they have in a file."""
        arrays = self.layer.weight, self.layer.bias, *(self.layer.running or (None, None))
        named = zip(_PARAMETERS, arrays, strict=True)
        parameters = {key: torch.tensor(array) for key, array in named if array is not None}
        return {"input": self.input.contiguous(), **parameters}


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    """The InstanceNorm calls of one forward pass, in the order in which they ran."""

    calls: tuple[Call, ...]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a safetensors file, unless `load_capture` would refuse to open it.

        Args:
            path: Where to write the file.
        """
        with _as_message("This capture wasn't saved."):
            _check(self)
            entries, tensors = [], dict[str, Tensor]()
            for i, call in enumerate(self.calls):
                layer, own = call.layer, call.tensors
                checksums = {key: _checksum(tensor) for key, tensor in own.items()}
                values = bool(layer.batched), float(layer.eps), bool(layer.training)
                entries.append(dict(zip(_FIELDS, (call.name, *values, checksums), strict=True)))
                tensors |= {f"{i}.{key}": tensor for key, tensor in own.items()}
            metadata = {_VERSION_KEY: str(VERSION), _LAYERS_KEY: json.dumps(entries)}
            size = len(json.dumps(metadata))
            size += sum(tensor.nbytes + _HEADER_BYTES_PER_TENSOR for tensor in tensors.values())
            largest = max(self.calls, key=lambda call: call.input.nbytes)
            _require_fit(size, f"Its largest layer is {largest.name}. {_HOW_TO_SHRINK}")
            safetensors.torch.save_file(tensors, path, metadata)

    def __repr__(self) -> str:
        megabytes = sum(call.input.nbytes for call in self.calls) / 2**20
        lines = (
            f"  {call.name}: {layout_of(call.input.shape, call.layer.batched)}"
            for call in self.calls
        )
        return "\n".join([f"{count(len(self.calls), 'layer')}, {megabytes:,.1f} MiB", *lines])


def load_capture(file: str | PathLike[str] | BinaryIO) -> Capture:
    """Read a capture. Its header is checked before any tensor is read.

    Args:
        file: A path, or a binary file that is open for reading.
    """
    if isinstance(file, str | PathLike):
        with _as_message(f"{file} can't be opened."):
            opened = Path(file).open("rb")  # noqa: SIM115
        with opened:
            return load_capture(opened)
    with _opening(file):
        size = file.seek(0, io.SEEK_END)
        _require_fit(size, _HOW_TO_SHRINK)
        entries = _entries(_header(file, size))
        file.seek(0)
        tensors = safetensors.torch.load(file.read())
        capture = Capture(tuple(_call(i, entry, tensors) for i, entry in enumerate(entries)))
        _check(capture)
        return capture


def capture_bytes(file: BinaryIO) -> int | None:
    """The memory that opening, surveying and comparing a capture needs, from its header alone.

    Args:
        file: An open binary file. It is left at its start.

    Returns:
        A number of bytes, or None if the file isn't a capture.
    """
    size = file.seek(0, io.SEEK_END)
    try:
        header = _header(file, size)
        header["__metadata__"][_VERSION_KEY]
    except _DAMAGE:
        return None
    finally:
        file.seek(0)
    with _opening(file):
        work = 0
        for i, entry in enumerate(entries := _entries(header)):
            layout = layout_of(tuple(header[f"{i}.input"]["shape"]), entry["batched"])
            values, groups = layout.size, layout.groups
            work = max(work, values * _WORK_BYTES_PER_VALUE + groups * _WORK_BYTES_PER_GROUP)
    # Opening holds the file's bytes beside its tensors, and frees them before any work starts.
    return size + max(size, work) + len(entries) * _BYTES_PER_LAYER


@contextmanager
def _opening(file: BinaryIO) -> Iterator[None]:
    """Turn a failure to read the file into an InstNormError that names it."""
    with _as_message(f"{getattr(file, 'name', 'This file')} can't be opened."):
        try:
            yield
        except InstNormError:
            raise
        except _DAMAGE as error:
            raise InstNormError(
                f"It is damaged or cut short ({str(error)[:200]}). Save or copy it again."
            ) from None


def _header(file: BinaryIO, size: int) -> dict[str, Any]:
    """Read the JSON header by hand, since safetensors needs a path and an upload has none."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _MAX_HEADER_BYTES or not (text := file.read(length)).startswith(b"{"):
        got = "isn't one" if size else "is empty"
        raise InstNormError(f"A capture is a safetensors file, but this {got}. {_HOW_TO_MAKE}")
    return dict(json.loads(text))


def _entries(header: dict[str, Any]) -> list[dict[str, Any]]:
    """The list of layers, if the version is known and the file has the tensors that it names."""
    metadata = dict(header.pop("__metadata__", None) or {})
    if _VERSION_KEY not in metadata:
        raise InstNormError(
            f"It is a safetensors file, but not a capture. A file of weights doesn't hold the "
            f"layers' inputs. {_HOW_TO_MAKE} A single tensor goes in the sidebar."
        )
    version = int(str(metadata[_VERSION_KEY]))
    if version > VERSION:
        raise InstNormError(
            f"This release reads captures up to format version {VERSION}, but this one has "
            f"version {version}. Upgrade instnorm."
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    entries = list(json.loads(metadata[_LAYERS_KEY]))
    for i, entry in enumerate(entries):
        for field, kinds in _FIELDS.items():
            if not isinstance(entry, dict) or type(entry.get(field)) not in kinds:
                raise ValueError(f"layer {i} has no valid {field}")
        entry["name"].encode()  # Refuses a lone surrogate, which JSON allows and UTF-8 doesn't.
        if not {"input"} <= entry["tensors"].keys() <= {"input", *_PARAMETERS}:
            raise ValueError(f"layer {i} lists the wrong tensors")
    listed = {f"{i}.{key}" for i, entry in enumerate(entries) for key in entry["tensors"]}
    if odd := listed ^ header.keys():
        raise ValueError(f"its tensors and its list of layers disagree about {min(odd)!a}")
    for key, tensor in header.items():
        if tensor["dtype"] not in ("F16", "BF16", "F32", "F64"):
            raise ValueError(f"{key} doesn't hold floats")
        require_within_limit(tuple(map(int, map(str, tensor["shape"]))))
    return entries


def _call(index: int, entry: dict[str, Any], tensors: dict[str, Tensor]) -> Call:
    own = {key: tensors[f"{index}.{key}"] for key in entry["tensors"]}
    for key, checksum in entry["tensors"].items():
        if _checksum(own[key]) != checksum:
            raise ValueError(f"the {key} of {entry['name']} fails its checksum")
    weight, bias, mean, var = (as_floats(own[key]) if key in own else None for key in _PARAMETERS)
    running = None if mean is None and var is None else Stats(mean, var)
    layer = Layer(entry["batched"], entry["eps"], weight, bias, running, entry["training"])
    return Call(entry["name"], own["input"], layer)


def _check(capture: Capture) -> None:
    """Check the rules that apply both when a capture is saved and when it is loaded."""
    if not capture.calls:
        raise InstNormError(f"A capture needs a layer, but this has none. {_HOW_TO_MAKE}")
    [(name, times)] = Counter(call.name for call in capture.calls).most_common(1)
    if times > 1:
        raise InstNormError(f"Layers need names of their own, but {times} are called {name}.")
    for call in capture.calls:
        with _as_message(f"Layer {call.name}:"):
            layer, layout = call.layer, layout_of(call.input.shape, call.layer.batched)
            require_within_limit(layout.shape)
            if not float_tensor(call.input).numel():
                raise InstNormError(f"An input needs values, but {layout} is empty.")
            layer.checked(layout)


def _require_fit(size: int, fix: str) -> None:
    if size > MAX_BYTES:
        raise InstNormError(
            f"A capture can take up to 2 GiB, but this one takes {size:,} bytes. {fix}"
        )


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(stored(tensor).data)


@contextmanager
def _as_message(subject: str) -> Iterator[None]:
    """Turn a failure in the block into an InstNormError whose message starts with `subject`."""
    try:
        yield
    except (InstNormError, OSError, SafetensorError, OverflowError) as error:
        raise InstNormError(f"{subject} {error}") from None

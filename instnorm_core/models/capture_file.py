"""A capture's file. docs/captures.md describes the format.

Users keep these files, so every release reads every version up to its own.
"""

import io
import json
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any, BinaryIO

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from instnorm_core.data.files.entry import MAX_BYTES
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import stored
from instnorm_core.models.run import Call, Run
from instnorm_core.norm.inputs import DTYPES, dtype_name
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import MAX_VALUES, layout_of, require_within_limit
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import count

VERSION = 2
_VERSION_KEY, _LAYERS_KEY, _MODEL_KEY = "instnorm.version", "instnorm.layers", "instnorm.model"
# The fields of a layer and of the model, with their types. Version 2 added those with defaults.
_LAYER_FIELDS = {"name": str, "batched": bool, "eps": float, "training": bool, "tensors": dict}
_LAYER_DEFAULTS = {
    "groups": 0,
    "channels_last": False,
    "eps_known": True,
    "float32_parameters": False,
}
_MODEL_DEFAULTS = {"outputs": [], "left_out": {}, "precision": "float64"}
_PARAMETERS = ("weight", "bias", "running_mean", "running_var")
_MAX_HEADER_BYTES = 10**8  # safetensors' own limit.
_HEADER_BYTES_PER_TENSOR = 256  # More than a key, a dtype, a shape and two offsets take.
# Measured peaks of surveying and comparing, rounded up. Both work on one layer at a time.
_WORK_BYTES_PER_VALUE, _WORK_BYTES_PER_GROUP, _BYTES_PER_LAYER = 32, 600, 10_000
_DAMAGE = (SafetensorError, ValueError, TypeError, LookupError, RecursionError)
_HOW_TO_MAKE = "Make one with capture(model, example_input).save(path)."
_HOW_TO_SHRINK = "Capture fewer layers with layers=, or use a smaller example input."


def write(run: Run, path: str | PathLike[str]) -> None:
    """Write as much of `run` as fits in a file, and warn about the rest."""
    with as_message("This capture wasn't saved."):
        run = _checked(run)
        kept = _fitted(run)
        entries, tensors = [], dict[str, Tensor]()
        for i, call in enumerate(kept.calls):
            own = _tensors(call)
            entries.append(_entry(call) | {"tensors": {k: _checksum(t) for k, t in own.items()}})
            tensors |= {f"{i}.{key}": tensor for key, tensor in own.items()}
        outputs = [output.contiguous() for output in kept.model_outputs]
        tensors |= {f"model.{i}": output for i, output in enumerate(outputs)}
        model = {
            "outputs": [*map(_checksum, outputs)],
            "left_out": dict(kept.left_out),
            "precision": dtype_name(kept.precision),
        }
        metadata = {
            _VERSION_KEY: str(VERSION),
            _LAYERS_KEY: json.dumps(entries),
            _MODEL_KEY: json.dumps(model),
        }
        safetensors.torch.save_file(_unshared(tensors), path, metadata)
    layers, outputs_lost = len(run.calls) - len(kept.calls), _outputs(run) - _outputs(kept)
    if layers or outputs_lost:
        lost = count(outputs_lost, "output") + f" and {count(layers, 'GroupNorm')}" * bool(layers)
        warnings.warn(f"To fit in a file, {path} leaves out {lost}. {_HOW_TO_SHRINK}", stacklevel=3)


def read(file: BinaryIO) -> Run:
    """Read a file of any version. Its header is checked before any tensor is read."""
    with _opening(file):
        size = file.seek(0, io.SEEK_END)
        _require_fit(size, _HOW_TO_SHRINK)
        entries, model = _contents(_header(file, size))
        file.seek(0)
        tensors = safetensors.torch.load(file.read())

        def tensor(key: str, checksum: object, what: str) -> Tensor:
            if _checksum(tensors[key]) != checksum:
                raise ValueError(f"{what} fails its checksum")
            return tensors[key]

        calls = []
        for i, entry in enumerate(entries):
            own = {
                key: tensor(f"{i}.{key}", checksum, f"the {key} of {entry['name']}")
                for key, checksum in entry["tensors"].items()
            }
            calls.append(_call(entry, own))
        outputs = tuple(
            tensor(f"model.{i}", checksum, "the model's output")
            for i, checksum in enumerate(model["outputs"])
        )
        return _checked(Run(tuple(calls), outputs, model["left_out"], DTYPES[model["precision"]]))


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
        work, entries = 0, _contents(header)[0]
        for i, entry in enumerate(entries):
            shape = tuple(header[f"{i}.input"]["shape"])
            layout = layout_of(shape, entry["batched"], entry["channels_last"])
            values, groups = layout.size, layout.groups
            work = max(work, values * _WORK_BYTES_PER_VALUE + groups * _WORK_BYTES_PER_GROUP)
    # Opening holds the file's bytes beside its tensors, and frees them before any work starts.
    return size + max(size, work) + len(entries) * _BYTES_PER_LAYER


@contextmanager
def as_message(subject: str) -> Iterator[None]:
    """Turn a failure in the block into an InstNormError whose message starts with `subject`."""
    try:
        yield
    except (InstNormError, OSError, SafetensorError, OverflowError) as error:
        raise InstNormError(f"{subject} {error}") from None


def _fitted(run: Run) -> Run:
    """What of `run` fits in a file. The instance norms' inputs come first, and outputs last."""
    calls = [replace(call, output=None) for call in run.calls]
    plain = [call for call in calls if not call.groups]
    left_out = dict(run.left_out)
    too_large = any(call.input.numel() > MAX_VALUES for call in calls)
    if plain and (
        too_large or sum(map(_call_bytes, calls)) + len(json.dumps(left_out)) > MAX_BYTES
    ):
        left_out |= {call.name: "It didn't fit in the file." for call in calls if call.groups}
        calls = plain
    size = sum(map(_call_bytes, calls)) + len(json.dumps(left_out))
    largest = max(calls, key=lambda call: call.input.nbytes)
    for call in calls:
        with as_message(f"Layer {call.name}:"):
            require_within_limit(call.input.shape)
    _require_fit(size, f"Its largest layer is {largest.name}. {_HOW_TO_SHRINK}")

    def fits(*tensors: Tensor) -> bool:
        nonlocal size
        more = sum(tensor.nbytes + _HEADER_BYTES_PER_TENSOR for tensor in tensors)
        if size + more > MAX_BYTES or any(tensor.numel() > MAX_VALUES for tensor in tensors):
            return False
        size += more
        return True

    model_outputs = run.model_outputs if fits(*run.model_outputs) else ()
    whole = {call.name: call for call in run.calls}
    for i, call in enumerate(calls):
        if (output := whole[call.name].output) is not None and fits(output):
            calls[i] = whole[call.name]
    return Run(tuple(calls), model_outputs, left_out, run.precision)


def _call_bytes(call: Call) -> int:
    layer = call.layer
    parts = (call.input, layer.weight, layer.bias, *(layer.running or ()))
    tensors = sum(part.nbytes + _HEADER_BYTES_PER_TENSOR for part in parts if part is not None)
    return tensors + len(json.dumps(json.dumps(_entry(call))))


def _outputs(run: Run) -> int:
    return len(run.model_outputs) + sum(call.output is not None for call in run.calls)


def _entry(call: Call) -> dict[str, Any]:
    """A call's fields, apart from its tensors and those that have their default."""
    layer = call.layer
    fields = {
        "name": call.name,
        "batched": bool(layer.batched),
        "eps": layer.eps,
        "training": bool(layer.training),
        "groups": call.groups or 0,
        "channels_last": call.channels_last,
        "eps_known": call.eps_known,
        "float32_parameters": layer.float32_parameters,
    }
    return {key: value for key, value in fields.items() if value != _LAYER_DEFAULTS.get(key)}


def _tensors(call: Call) -> dict[str, Tensor]:
    """A call's tensors, under the names that they have in a file."""
    arrays = call.layer.weight, call.layer.bias, *(call.layer.running or (None, None))
    named = zip(_PARAMETERS, arrays, strict=True)
    tensors = {key: torch.tensor(array) for key, array in named if array is not None}
    tensors |= {"input": call.input} | ({} if call.output is None else {"output": call.output})
    return {key: tensor.contiguous() for key, tensor in tensors.items()}


def _unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as one layer's output and the next's input."""
    last = {tensor.untyped_storage().data_ptr(): key for key, tensor in tensors.items()}
    return {
        key: tensor if last[tensor.untyped_storage().data_ptr()] == key else tensor.clone()
        for key, tensor in tensors.items()
    }


def _call(entry: dict[str, Any], tensors: dict[str, Tensor]) -> Call:
    weight, bias, mean, var = map(tensors.get, _PARAMETERS)
    running = None if mean is None and var is None else Stats(mean, var)
    modes = entry["training"], entry["float32_parameters"]
    layer = Layer(entry["batched"], entry["eps"], weight, bias, running, *modes)
    reading = entry["groups"] or None, entry["channels_last"], entry["eps_known"]
    return Call(entry["name"], tensors["input"], layer, tensors.get("output"), *reading)


def _header(file: BinaryIO, size: int) -> dict[str, Any]:
    """Read the JSON header by hand, since safetensors needs a path and an upload has none."""
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _MAX_HEADER_BYTES or not (text := file.read(length)).startswith(b"{"):
        got = "isn't one" if size else "is empty"
        raise InstNormError(f"A capture is a safetensors file, but this {got}. {_HOW_TO_MAKE}")
    return dict(json.loads(text))


def _contents(header: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The fields of each layer and of the model, if the file has just the tensors they name."""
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
    if version == 1:  # Whatever it has under version 2's names means something else.
        entries = [dict(entry) | _LAYER_DEFAULTS for entry in entries]
        metadata.pop(_MODEL_KEY, None)
    entries = [
        _fields(entry, _LAYER_FIELDS, _LAYER_DEFAULTS, f"layer {i}")
        for i, entry in enumerate(entries)
    ]
    model = _fields(json.loads(metadata.get(_MODEL_KEY, "{}")), {}, _MODEL_DEFAULTS, "the model")
    # Encoding refuses a lone surrogate, which JSON allows and UTF-8 doesn't.
    left_out = model["left_out"]
    "".join([*(entry["name"] for entry in entries), *left_out, *left_out.values()]).encode()
    for i, entry in enumerate(entries):
        if not {"input"} <= entry["tensors"].keys() <= {"input", "output", *_PARAMETERS}:
            raise ValueError(f"layer {i} lists the wrong tensors")
    listed = {f"{i}.{key}" for i, entry in enumerate(entries) for key in entry["tensors"]}
    listed |= {f"model.{i}" for i in range(len(model["outputs"]))}
    if odd := listed ^ header.keys():
        raise ValueError(f"its tensors and its list of layers disagree about {min(odd)!a}")
    for key, tensor in header.items():
        if tensor["dtype"] not in ("F16", "BF16", "F32", "F64"):
            raise ValueError(f"{key} doesn't hold floats")
        require_within_limit(tuple(map(int, map(str, tensor["shape"]))))
    return entries, model


def _fields(
    given: Any, required: dict[str, type], defaults: dict[str, Any], owner: str
) -> dict[str, Any]:
    """A JSON object with its defaults filled in, if each field has the right type."""
    fields = defaults | given
    for key, kind in (required | {key: type(value) for key, value in defaults.items()}).items():
        if type(fields.get(key)) not in (kind, int if kind is float else kind):
            raise ValueError(f"{owner} has no valid {key}")
    return dict(fields)


def _checked(run: Run) -> Run:
    """Check the rules that apply both when a capture is saved and when it is loaded."""
    if not run.calls:
        raise InstNormError(f"A capture needs a layer, but this has none. {_HOW_TO_MAKE}")
    [(name, times)] = Counter(call.name for call in run.calls).most_common(1)
    if times > 1:
        raise InstNormError(f"Layers need names of their own, but {times} are called {name}.")
    calls = []
    for call in run.calls:
        with as_message(f"Layer {call.name}:"):
            calls.append(call.checked())
    return replace(run, calls=tuple(calls))


def _require_fit(size: int, fix: str) -> None:
    if size > MAX_BYTES:
        raise InstNormError(
            f"A capture can take up to 2 GiB, but this one takes {size:,} bytes. {fix}"
        )


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(stored(tensor).data)


@contextmanager
def _opening(file: BinaryIO) -> Iterator[None]:
    """Turn a failure to read the file into an InstNormError that names it."""
    with as_message(f"{getattr(file, 'name', 'This file')} can't be opened."):
        try:
            yield
        except InstNormError:
            raise
        except _DAMAGE as error:
            raise InstNormError(
                f"It is damaged or cut short ({str(error)[:200]}). Save or copy it again."
            ) from None

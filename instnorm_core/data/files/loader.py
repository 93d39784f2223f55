"""From a file to a tensor: the checks that all formats share, and errors that name the cause."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import BinaryIO
from uuid import uuid4
from weakref import WeakValueDictionary

from torch import Tensor

from instnorm_core.data.files.entry import Geometry, Notes, require_bytes_within_limit
from instnorm_core.data.files.floats import to_floats
from instnorm_core.data.files.formats import format_of
from instnorm_core.errors import InstNormError
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import require_within_limit
from instnorm_core.wording import count, listed

_BUFFER_BYTES = 2**21  # What decoders and decompressors take for a file of any size.


@dataclass(frozen=True, eq=False)
class Loaded:
    """A tensor, where it came from, and what was done to it on the way. It compares by identity."""

    name: str
    tensor: Tensor
    notes: tuple[str, ...] = ()
    layer: Layer | None = None  # Where the tensor was captured as a layer's input.
    knows_axes: bool = False  # The format says which axis is which, as an image's does.
    geometry: Geometry | None = None
    white: float = 1.0  # An image's full intensity, such as 65,535 if it has 16 bits.
    # Identifies this tensor. Python's `id` could be reused for a later one.
    token: str = field(default_factory=lambda: uuid4().hex, init=False)


class TensorFile:
    """An open file whose header has been read. `shapes` lists its arrays by key."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        with _explained(name):
            require_bytes_within_limit(file.seek(0, os.SEEK_END), "this one has")
            self._format = format_of(file)
            self._entries = self._format.entries(file)
            if not self._entries:
                raise InstNormError("It holds no arrays. Save a tensor or a dictionary of them.")
        self.shapes = {key: entry.shape for key, entry in self._entries.items()}
        self._in_use: WeakValueDictionary[str, Loaded] = WeakValueDictionary()
        self._lock = Lock()  # Visitors share the file that the server was started on.

    def read(self, key: str | None = None) -> Loaded:
        """One array, which is unpacked only once for as long as somebody holds it."""
        with self._lock, _explained(self.name):
            key = self._checked(key)
            if (loaded := self._in_use.get(key)) is None:
                loaded = self._in_use[key] = self._unpack(key)
            return loaded

    def peak_bytes(self, key: str | None = None) -> int:
        """The most memory that `read(key)` takes, its result included. Nothing is unpacked."""
        with _explained(self.name):
            return self._entries[self._checked(key)].peak_bytes + _BUFFER_BYTES

    def _checked(self, key: str | None) -> str:
        keys = list(self.shapes)
        if key in keys or (key is None and len(keys) == 1):
            key = keys[0] if key is None else key
            require_within_limit(self.shapes[key])
            return key
        if keys == [""]:
            raise InstNormError(f"Its one array has no name, but got key={key!r}. Leave key out.")
        choices = listed([f"{key!r} {self.shapes[key]}" for key in keys])
        raise InstNormError(
            f"It holds {count(len(keys), 'array')}"
            f"{'' if key is None else f', but none named {key!r}'}. "
            f"Pick one as the key: {choices}."
        )

    def _unpack(self, key: str) -> Loaded:
        entry, notes = self._entries[key], Notes()
        tensor = to_floats(entry.read(notes), notes)
        name = f"{key} in {self.name}" if len(self.shapes) > 1 else self.name
        return Loaded(
            name,
            tensor,
            tuple(notes),
            knows_axes=self._format.knows_axes,
            geometry=entry.geometry,
            white=entry.white,
        )


def load_tensor(path: str | os.PathLike[str], *, key: str | None = None) -> Tensor:
    """A file's tensor, as floats on the CPU.

    Arrays keep their stored shape; images and volumes come as (1, C, ...). No pickled code runs.

    Args:
        path: The file, in a format that docs/files.md lists. Its content decides which.
        key: Which array to read, where the file holds several.
    """
    with open_path(path) as file:
        return TensorFile(file, Path(path).name).read(key).tensor


def open_path(path: str | os.PathLike[str]) -> BinaryIO:
    if not isinstance(path, str | os.PathLike):
        raise InstNormError(f"A file is named by its path, but got a {type(path).__name__}.")
    try:
        return Path(os.path.expanduser(path)).open("rb")  # noqa: PTH111  Path's own can raise.
    except OSError as error:
        raise InstNormError(f"Can't open {path}: {error.strerror}. Check the path.") from None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Name the file in every error. On damaged input, decoders raise nearly anything."""
    try:
        yield
    except InstNormError as error:
        raise InstNormError(f"Can't load {name}. {error}") from None
    except MemoryError:
        raise InstNormError(f"Can't load {name}. Memory ran out. Try a smaller crop.") from None
    except Exception as error:
        detail = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise InstNormError(
            f"Can't load {name}. It is truncated or damaged ({detail}). Save or copy it again."
        ) from error

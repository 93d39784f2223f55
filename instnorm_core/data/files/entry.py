"""What a format's reader finds in a file's header, before any values are unpacked."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array

MAX_BYTES = 2**31
HEAD_BYTES = 600  # Enough for every signature. NIfTI's is the furthest in.

Notes = list[str]


@dataclass(frozen=True)
class Geometry:
    """How a volume lies in space. Both fields follow the tensor's spatial axes, as stored.

    `directions` has the side of the body towards which each index grows: Left or Right, Posterior
    or Anterior, Inferior or Superior, as in "LAS". It is empty where the file doesn't say.
    """

    directions: str
    voxel_sizes: tuple[float, ...]


@dataclass(frozen=True)
class Entry:
    """One array. `read` unpacks it, and adds what it did on the way to the notes.

    `peak_bytes` bounds the memory that unpacking it and turning it into floats takes.
    """

    shape: tuple[int, ...]
    read: Callable[[Notes], Array | Tensor]
    peak_bytes: int
    geometry: Geometry | None = None
    white: float = 1.0


Entries = dict[str, Entry]  # A format that has no names uses "".


def require_bytes_within_limit(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InstNormError(
            f"A file can have up to 2 GiB = {MAX_BYTES:,} bytes, but {what} {size:,}. "
            "Save fewer arrays, fewer samples or a smaller crop."
        )

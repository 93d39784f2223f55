"""The formats: how each is named, how it begins, and what reads it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import BinaryIO

from instnorm_core.data.files import arrays, checkpoints, images, tiff, volumes
from instnorm_core.data.files.entry import Entries
from instnorm_core.errors import InstNormError

HEAD_BYTES = 600


@dataclass(frozen=True)
class Format:
    title: str
    extensions: tuple[str, ...]
    signature: bytes  # A pattern for the first bytes.
    entries: Callable[[BinaryIO], Entries]
    knows_axes: bool = False


_ZIP = rb"PK\x03\x04.{26}"  # What follows is the name of the first member.
FORMATS = (
    Format("a NumPy array", (".npy",), rb"\x93NUMPY", arrays.npy),
    Format("a NumPy archive", (".npz",), _ZIP + rb".*?\.npy|PK\x05\x06", arrays.npz),
    Format("a safetensors file", (".safetensors",), rb'.{4}\0{4}\s*\{\s*["}]', arrays.safetensors),
    Format("a torch file", (".pt", ".pth"), checkpoints.SIGNATURE, checkpoints.checkpoint),
    Format("a PNG image", (".png",), rb"\x89PNG", images.png, True),
    Format("a JPEG image", (".jpg", ".jpeg"), rb"\xff\xd8\xff", images.jpeg, True),
    Format("a TIFF image", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", tiff.tiff, True),
    Format("a NIfTI volume", (".nii",), rb".{344}n\+1\0|.{4}n\+2\0", volumes.nifti, True),
    Format("a gzip file", (".nii.gz",), rb"\x1f\x8b", volumes.packed_nifti, True),
)
EXTENSIONS = tuple(extension for format in FORMATS for extension in format.extensions)

# What often turns up under one of those names.
_OTHERS = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with git lfs pull",
    rb"(?i)\s*<(!doctype|html)": "a web page. Download the file again",
    rb"\x80[\x02-\x05]": "a pickle, which could run code. Save it with np.save or torch.save",
    rb"\x89HDF": "an HDF5 file. Save one of its arrays with np.save",
    rb"PK": "some other zip archive. Unpack it first",
    rb"GIF8|RIFF|BM|.{4}ftyp": "a GIF, WebP, BMP, HEIC or video file. Convert it to PNG",
    rb"[\t-\r -~]{8,}\Z": "text. Read it with np.loadtxt, and save it with np.save",
}


def format_of(name: str, head: bytes) -> Format:
    """The format that the name promises, provided that the file's first bytes agree."""
    named = next((format for format in FORMATS if name.lower().endswith(format.extensions)), None)
    if named is None:
        suffix = PurePath(name).suffix
        raise InstNormError(
            f"The supported formats are {', '.join(EXTENSIONS)}, but this file has "
            f"{f'the extension {suffix}' if suffix else 'no extension'}. "
            "Save it as one of them, for example with np.save."
        )
    if not head:
        raise InstNormError("The file is empty. Save or copy it again.")
    if re.match(named.signature, head, re.DOTALL):
        return named
    known = {f.signature: f"{f.title}. Rename it to end in {f.extensions[0]}" for f in FORMATS}
    for signature, found in (known | _OTHERS).items():
        if re.match(signature, head, re.DOTALL):
            raise InstNormError(f"It is named as {named.title}, but it is {found}.")
    raise InstNormError(
        f"It doesn't begin as {named.title} does, so it is mislabelled, truncated or damaged. "
        "Save or copy it again."
    )

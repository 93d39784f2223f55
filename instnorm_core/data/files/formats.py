"""The formats: how each begins, and what reads it. A file's name plays no part."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from instnorm_core.data.files import arrays, checkpoints, images, onnx_tensors, tiff, volumes
from instnorm_core.data.files.entry import HEAD_BYTES, Entries
from instnorm_core.errors import InstNormError

SUPPORTED = (
    "NumPy (.npy, .npz), safetensors, torch (.pt, .ckpt, .bin and so on), ONNX tensors (.pb), "
    "PNG, JPEG, WebP, BMP, TIFF and NIfTI"
)


@dataclass(frozen=True)
class Format:
    signature: bytes  # A pattern for the first bytes.
    entries: Callable[[BinaryIO], Entries]
    knows_axes: bool = False


def _zip(file: BinaryIO) -> Entries:
    """NumPy and torch both write zip archives, which only their members' names tell apart."""
    archive = zipfile.ZipFile(file)
    if any(re.fullmatch(r"[^/]*/data\.pkl", name) for name in archive.namelist()):
        return checkpoints.zipped_checkpoint(file, archive)
    if archive.namelist() and not any(name.endswith(".npy") for name in archive.namelist()):
        raise InstNormError("It is a zip archive, but not NumPy's or torch's. Unpack it first.")
    return arrays.npz(archive)


# The first match counts, so the patterns that another format could match by chance come last.
_FORMATS = (
    Format(rb"\x93NUMPY", arrays.npy),
    Format(rb'.{4}\0{4}\s*\{\s*["}]', arrays.safetensors),
    Format(rb"PK(\x03\x04|\x05\x06)", _zip),
    Format(checkpoints.LEGACY_SIGNATURE, checkpoints.legacy_checkpoint),
    Format(rb"\x89PNG", images.png, True),
    Format(rb"\xff\xd8\xff", images.jpeg, True),
    Format(rb"RIFF.{4}WEBP", images.webp, True),
    Format(rb"BM.{13}\0\0\0", images.bmp, True),
    Format(rb"II[*+]\0|MM\0[*+]", tiff.tiff, True),
    Format(rb"\x1f\x8b", volumes.packed_nifti, True),
    Format(rb".{344}n\+1\0|.{4}n\+2\0", volumes.nifti, True),
    Format(onnx_tensors.SIGNATURE, onnx_tensors.onnx_tensor),
)

# What else people often try, and what to do with it.
_OTHERS = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with git lfs pull",
    rb"(?i)\s*<(!doctype|html)": "a web page. Download the file again",
    rb"\x80[\x02-\x05]": "a pickle, which could run code. Save it with np.save or torch.save",
    rb"\x08[\x03-\x20][\x12\x3a]": "an ONNX model, not a tensor. Record its layers with capture()",
    rb"\x89HDF|MATLAB": "an HDF5 or MATLAB file. Save one of its arrays with np.save",
    rb".{128}DICM": "a DICOM file. Convert its series to NIfTI",
    rb".{344}ni1\0|.{4}ni2\0": "the header of a NIfTI pair. Save the pair as one .nii file",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"GIF8|.{4}ftyp": "a GIF, HEIC, AVIF or video file. Convert it to PNG",
    rb"[\t-\r -~]{8,}\Z": "text. Read it with np.loadtxt, and save it with np.save",
}


def format_of(file: BinaryIO) -> Format:
    """The format that the file's first bytes show. The file is left at its start."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if not head:
        raise InstNormError("The file is empty. Save or copy it again.")
    for format in _FORMATS:
        if re.match(format.signature, head, re.DOTALL):
            return format
    for signature, found in _OTHERS.items():
        if re.match(signature, head, re.DOTALL):
            raise InstNormError(f"It is {found}.")
    raise InstNormError(
        f"The supported formats are {SUPPORTED}, but it doesn't begin as any of them does. "
        "If it should be one, it is truncated or damaged. Otherwise, save it with np.save."
    )

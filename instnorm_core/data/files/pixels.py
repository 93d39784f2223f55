"""What all image formats need. Pixels are (C, H, W), or (C, D, H, W) for a stack."""

import numpy as np

from instnorm_core.data.files.entry import Notes
from instnorm_core.kernels.formats import Array

ORIENTATION_TAG = 274
ALPHA = "Alpha is kept as the last channel."
PALETTE = "Palette indices became RGB."


def scaled(pixels: Array, notes: Notes, bits: int | None = None) -> Array:
    """Integers' whole range as 0 to 1, in floats wide enough to keep every level apart."""
    if pixels.dtype.kind not in "biu":
        return pixels
    bits = bits or 8 * pixels.itemsize
    low, levels = -(2 ** (bits - 1)) if pixels.dtype.kind == "i" else 0, 2**bits - 1
    floats: Array = pixels.astype(np.float32 if bits <= 24 else np.float64, order="C")
    if low:
        floats -= low
    floats /= levels
    notes.append(f"Integers {low:,} to {low + levels:,} became {floats.dtype}, 0 to 1.")
    return floats


def from_cmyk(inks: Array, notes: Notes) -> Array:
    """RGB for the first four channels, which are in 0 to 1."""
    notes.append("CMYK became RGB, with no colour profile.")
    return np.concatenate([(1 - inks[:3]) * (1 - inks[3]), inks[4:]])


def upright(pixels: Array, orientation: object, notes: Notes) -> Array:
    """The picture as a viewer shows it, given its EXIF orientation."""
    if orientation not in range(2, 9):
        return pixels
    notes.append("Turned upright by its EXIF orientation.")
    if orientation in range(5, 9):
        pixels = pixels.swapaxes(-2, -1)
    rows, columns = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[..., ::rows, ::columns]

"""What all image formats need. Pixels are (C, H, W), or (C, D, H, W) for a stack."""

import numpy as np

from instnorm_core.data.files.entry import Notes
from instnorm_core.kernels.formats import Array

ORIENTATION_TAG = 274
ALPHA = "Alpha is kept as the last channel."
PALETTE = "Palette indices became RGB."
FIRST_FRAME = "Only the first frame of the animation is read."
COLOUR_BYTES = 16  # For each value, the temporary floats of a conversion from CMYK or a palette.


def is_deep(stored: np.dtype, bits: int | None = None) -> bool:
    """Whether pixels are floats or have more than 8 bits. Those keep their stored values."""
    return stored.kind not in "biu" or (bits or 8 * stored.itemsize) > 8


def white_level(stored: np.dtype, bits: int | None = None) -> int:
    """The value that full intensity has once the pixels are loaded."""
    if stored.kind not in "iu" or not is_deep(stored, bits):
        return 1
    magnitude_bits = (bits or 8 * stored.itemsize) - (stored.kind == "i")
    return (1 << magnitude_bits) - 1


def scaled(pixels: Array, notes: Notes, bits: int | None = None) -> Array:
    """The integers' whole range as float32 from 0 to 1."""
    bits = bits or 8 * pixels.itemsize
    low, levels = -(2 ** (bits - 1)) if pixels.dtype.kind == "i" else 0, 2**bits - 1
    floats: Array = pixels.astype(np.float32, order="C")
    if low:
        floats -= low
    floats /= levels
    notes.append(f"Integers {low:,} to {low + levels:,} became float32, 0 to 1.")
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

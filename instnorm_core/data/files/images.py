"""PNG and JPEG, as (1, C, H, W)."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from instnorm_core.data.files.entry import Entries, Entry, Notes
from instnorm_core.data.files.pixels import (
    ALPHA,
    ORIENTATION_TAG,
    PALETTE,
    from_cmyk,
    scaled,
    upright,
)
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # By colour type.
_PNG_PALETTE = 3
_PNG_MAX_SIDE = 1_000_000  # Compiled into libpng.


def png(file: BinaryIO) -> Entries:
    import imagecodecs
    from PIL import Image

    data = file.read()
    width, height, colour = struct.unpack_from(">IIxB", data, 16)
    chunks = dict(_png_chunks(memoryview(data)))
    channels = _PNG_CHANNELS[colour] + (b"tRNS" in chunks)

    def read(notes: Notes) -> Array:
        if max(width, height) > _PNG_MAX_SIDE:
            raise InstNormError(
                f"A PNG can have up to {_PNG_MAX_SIDE:,} pixels a side, but this one is "
                f"{width:,} × {height:,}. Save it as TIFF."
            )
        if b"IEND" not in chunks:
            raise EOFError("its last chunk is missing")
        pixels = _channels_first(imagecodecs.png_decode(data))
        said = {
            PALETTE: colour == _PNG_PALETTE,
            ALPHA: len(pixels) in (2, 4),
            "Only the first frame of the animation is read.": b"acTL" in chunks,
        }
        notes += filter(said.get, said)
        exif = Image.Exif()
        exif.load(bytes(chunks.get(b"eXIf", b"")))
        return scaled(upright(pixels, exif.get(ORIENTATION_TAG), notes), notes)[None]

    return {"": Entry((1, channels, height, width), read)}


def _png_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The decoder tells nothing before it has unpacked the pixels, and nothing of EXIF."""
    start = 8
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, data[start + 8 : start + 8 + length]
        start += 12 + length


def jpeg(file: BinaryIO) -> Entries:
    from PIL.Image import DecompressionBombError
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        image = JpegImageFile(file)
    except DecompressionBombError as error:
        detail = str(error).partition(",")[0]
        raise InstNormError(f"It is too large for Pillow. {detail}. Save a smaller crop.") from None
    cmyk = image.mode == "CMYK"

    def read(notes: Notes) -> Array:
        pixels = _channels_first(np.asarray(image))
        pixels = scaled(upright(pixels, image.getexif().get(ORIENTATION_TAG), notes), notes)
        return (from_cmyk(pixels, notes) if cmyk else pixels)[None]

    return {"": Entry((1, 3 if cmyk else len(image.getbands()), image.height, image.width), read)}


def _channels_first(pixels: Array) -> Array:
    return np.moveaxis(np.atleast_3d(pixels), 2, 0)

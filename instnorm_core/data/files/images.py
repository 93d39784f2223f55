"""PNG, JPEG, WebP and BMP, as (1, C, H, W)."""

import io
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from instnorm_core.data.files.entry import Entries, Entry, Notes
from instnorm_core.data.files.floats import bytes_per_value
from instnorm_core.data.files.pixels import (
    ALPHA,
    COLOUR_BYTES,
    FIRST_FRAME,
    ORIENTATION_TAG,
    PALETTE,
    from_cmyk,
    is_deep,
    scaled,
    upright,
    white_level,
)
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # By colour type.
_PNG_PALETTE = 3
_PNG_MAX_SIDE = 1_000_000  # Compiled into libpng.
_PILLOW_BYTES = 24  # For each pixel, the copies that Pillow and its decoders hold, of 4 bytes each.


def png(file: BinaryIO) -> Entries:
    import imagecodecs
    from PIL import Image

    data = file.read()
    width, height, bits, colour = struct.unpack_from(">IIBB", data, 16)
    stored = np.dtype(np.uint16 if bits == 16 else np.uint8)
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
            FIRST_FRAME: b"acTL" in chunks,
        }
        notes += filter(said.get, said)
        exif = Image.Exif()
        exif.load(bytes(chunks.get(b"eXIf", b"")))
        pixels = upright(pixels, exif.get(ORIENTATION_TAG), notes)
        return (pixels if is_deep(stored) else scaled(pixels, notes))[None]

    peak = len(data) + channels * height * width * bytes_per_value(stored)
    return {"": Entry((1, channels, height, width), read, peak, white=white_level(stored))}


def _png_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The decoder tells nothing before it has unpacked the pixels, and nothing of EXIF."""
    start = 8
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, data[start + 8 : start + 8 + length]
        start += 12 + length


def jpeg(file: BinaryIO) -> Entries:
    from PIL.JpegImagePlugin import JpegImageFile

    return _through_pillow(file.read(), JpegImageFile)


def webp(file: BinaryIO) -> Entries:
    from PIL.WebPImagePlugin import WebPImageFile

    return _through_pillow(file.read(), WebPImageFile)


def bmp(file: BinaryIO) -> Entries:
    from PIL.BmpImagePlugin import BmpImageFile

    return _through_pillow(file.read(), BmpImageFile)


class _StrictBytes(io.BytesIO):
    """Raises at its end, where Pillow would make up pixels if LOAD_TRUNCATED_IMAGES is set."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size >= 0 and self.tell() >= len(self.getvalue()):
            raise EOFError("its pixels run past its end")
        return super().read(size)


def _through_pillow(data: bytes, plugin: Any) -> Entries:
    from PIL.Image import DecompressionBombError

    try:
        header = plugin(_StrictBytes(data))
    except DecompressionBombError as error:
        detail = str(error).partition(",")[0]
        raise InstNormError(f"It is too large for Pillow. {detail}. Save a smaller crop.") from None
    mode, (width, height) = header.mode, header.size
    channels = 3 if mode in ("CMYK", "P") else len(header.getbands())

    def read(notes: Notes) -> Array:
        image = plugin(_StrictBytes(data))  # A new one, since an image keeps what it has decoded.
        said = {
            PALETTE: mode == "P",
            ALPHA: mode == "RGBA",
            FIRST_FRAME: getattr(image, "is_animated", False),
        }
        notes += filter(said.get, said)
        plain = image.convert("RGB" if mode == "P" else "L") if mode in ("P", "1") else image
        pixels = _channels_first(np.asarray(plain))
        pixels = scaled(upright(pixels, image.getexif().get(ORIENTATION_TAG), notes), notes)
        return (from_cmyk(pixels, notes) if mode == "CMYK" else pixels)[None]

    value_bytes = bytes_per_value(np.dtype(np.uint8)) + COLOUR_BYTES * (mode == "CMYK")
    peak = 2 * len(data) + height * width * (_PILLOW_BYTES + channels * value_bytes)
    return {"": Entry((1, channels, height, width), read, peak)}


def _channels_first(pixels: Array) -> Array:
    return np.moveaxis(np.atleast_3d(pixels), 2, 0)

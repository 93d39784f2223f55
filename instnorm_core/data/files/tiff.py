"""TIFF: one image as (1, C, H, W), and a stack as (1, C, D, H, W)."""

import struct
from math import prod
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from instnorm_core.data.files.entry import Entries, Entry, Notes
from instnorm_core.data.files.floats import bytes_per_value
from instnorm_core.data.files.pixels import (
    ALPHA,
    COLOUR_BYTES,
    ORIENTATION_TAG,
    PALETTE,
    from_cmyk,
    is_deep,
    scaled,
    upright,
    white_level,
)
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import require_within_limit

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries


def tiff(file: BinaryIO) -> Entries:
    """Pages of different sizes or kinds are separate arrays, numbered from 0."""
    opened = _open(file)
    _require_whole_directories(file, opened)
    series = opened.series
    # A large ImageJ stack describes only its first page, and tifffile falls back on that one.
    promised = (opened.imagej_metadata or {}).get("images", 1)
    if promised > len(opened.pages) == 1 and series[0].kind == "generic":
        raise EOFError(f"it has fewer than the {promised:,} images that ImageJ wrote")
    # tifffile reads pages that it wrote one at a time as one image each.
    if series[1:] and len({(len(s), s.shape, s.dtype) for s in series}) == 1 == len(series[0]):
        series = _open(file, is_shaped=False).series
    return {str(i) if series[1:] else "": _entry(images) for i, images in enumerate(series)}


def _open(file: BinaryIO, is_shaped: bool | None = None) -> "TiffFile":
    from tifffile import TiffFile

    # Microscopy formats can name other files, and an upload must never reach the server's own.
    alone = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    return TiffFile(file, offset=0, is_shaped=is_shaped, **alone)  # type: ignore[arg-type]


def _require_whole_directories(file: BinaryIO, opened: "TiffFile") -> None:
    """Follow the chain of pages, and check that it and every tag's value lie inside the file.

    tifffile only logs a page or a tag that is cut off, and reads the pixels without it.
    """
    from tifffile import TIFF

    sizes = {kind: struct.calcsize("<" + code) for kind, code in TIFF.DATA_FORMATS.items()}
    form, end = opened.tiff, opened.filehandle.size
    tag_format = form.tagformat1 + 2 * form.offsetformat[1:]  # Code, type, count and place.
    offset, pages = opened.pages.first.offset, len(opened.pages)
    while offset:
        if (pages := pages - 1) < 0:
            raise EOFError("pages are missing from its end")
        file.seek(offset)
        (tags,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
        for code, kind, count, place in struct.iter_unpack(
            tag_format, file.read(tags * form.tagsize)
        ):
            size = count * sizes.get(kind, 0)
            if size > form.offsetsize and place + size > end:  # A shorter value is in the tag.
                raise EOFError(f"the value of its tag {code} runs past its end")
        (offset,) = struct.unpack(form.offsetformat, file.read(form.offsetsize))


def _entry(series: "TiffPageSeries") -> Entry:
    from tifffile import PHOTOMETRIC

    page, axes = series.keyframe, series.axes
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    deep = is_deep(series.dtype, bits)
    palette = not deep and page.photometric == PHOTOMETRIC.PALETTE
    cmyk = not deep and page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4
    spatial = _spatial_axes(axes, series.shape)
    sizes = tuple(series.shape[axis] for axis in spatial)
    channels = prod(size for axis, size in enumerate(series.shape) if axis not in spatial)

    def read(notes: Notes) -> Array:
        require_within_limit(page.chunks)
        _require_every_page(series)
        # With a pixel's own samples first, colour is converted the same way at any rank.
        pixels = series.asarray()
        pixels = np.moveaxis(pixels, spatial, range(-len(spatial), 0))
        others = [letter for axis, letter in enumerate(axes) if axis not in spatial]
        pixels = np.moveaxis(pixels, others.index("S"), 0) if "S" in others else pixels[None]
        pixels = upright(pixels, page.tags.valueof(ORIENTATION_TAG), notes)
        if palette and page.colormap is not None:
            notes.append(PALETTE)
            colours = scaled(_palette(page.colormap), notes).take(pixels[0], axis=1)
            pixels = np.concatenate([colours, scaled(pixels[1:], [], bits)])
        elif not deep:
            pixels = scaled(pixels, notes, bits)
        # tifffile marks every boolean mask as storing white as 0, so one bit is never inverted.
        if page.photometric == PHOTOMETRIC.MINISWHITE and not deep and bits != 1:
            notes.append("It stores white as 0, so it was inverted.")
            pixels[0] = 1 - pixels[0]
        elif cmyk:
            pixels = from_cmyk(pixels, notes)
        elif not palette:
            notes += _unconverted_colours(page)
        if page.extrasamples and page.extrasamples[-1]:
            notes.append(ALPHA)
        if page.parent.is_ome and series.kind != "ome":
            notes.append("Only its own pages are read, without its OME metadata.")
        if len(spatial) == 3:
            notes.append(f"Its axes {axes} are read as a stack of {sizes[0]:,} slices.")
        pixels = np.moveaxis(pixels, 0, -len(spatial) - 1)
        return pixels.reshape(1, -1, *pixels.shape[-len(sizes) :])

    if palette or cmyk:
        channels += (2 if palette else -1) * channels // page.samplesperpixel
    # Putting the axes in order may copy the values once more, and a strip or a tile, which can be
    # larger than the image, is decoded from a copy of its bytes.
    value_bytes = bytes_per_value(series.dtype) + (series.dtype.itemsize if deep else 4)
    value_bytes += COLOUR_BYTES * (palette or cmyk)
    decoding = 2 * prod(page.chunks) * series.dtype.itemsize + page.parent.filehandle.size
    peak = channels * prod(sizes) * value_bytes + decoding
    return Entry((1, channels, *sizes), read, peak, white=white_level(series.dtype, bits))


def _unconverted_colours(page: "TiffPage") -> Notes:
    """A note for pixels that a viewer would show as something other than their values."""
    from tifffile import COMPRESSION, PHOTOMETRIC

    kind = page.photometric
    if kind == PHOTOMETRIC.MINISWHITE:
        return ["A viewer would show 0 as white. The values are as stored."]
    if kind == PHOTOMETRIC.PALETTE:
        return ["The values are indices into its palette, as stored."]
    decoded_to_rgb = kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if kind > PHOTOMETRIC.PALETTE and not decoded_to_rgb:
        return [f"Its channels are {PHOTOMETRIC(kind).name}, as stored."]
    return []


def _spatial_axes(axes: str, shape: tuple[int, ...]) -> list[int]:
    """Where depth, height and width are. Depth is Z, or else the pages' innermost axis."""
    plane = [axes.index(letter) for letter in "YX" if letter in axes]
    pages = [axis for axis in range(plane[0]) if axes[axis] not in "CS" and shape[axis] > 1]
    return ([axis for axis in pages if axes[axis] == "Z"] or pages)[-1:] + plane


def _require_every_page(series: "TiffPageSeries") -> None:
    """tifffile fills what is missing with zeros."""
    for page in series:
        if page is None:
            raise EOFError("some of its pages are missing")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise EOFError("the pixels of a page run past its end")


def _palette(colours: Array) -> Array:
    """TIFF's colours have 16 bits, but many programs fill only one of the two bytes."""
    high, low = np.divmod(colours, 256)
    return colours if high.any() and low.any() else (high | low).astype(np.uint8)

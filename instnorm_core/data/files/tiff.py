"""TIFF: one image as (1, C, H, W), and a stack as (1, C, D, H, W)."""

import struct
from math import prod
from typing import TYPE_CHECKING, BinaryIO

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
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import require_within_limit

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries


def tiff(file: BinaryIO) -> Entries:
    """Pages of different sizes or kinds are separate arrays, numbered from 0."""
    series = _open(file).series
    # tifffile reads pages that it wrote one at a time as one image each.
    if series[1:] and len({(len(s), s.shape, s.dtype) for s in series}) == 1 == len(series[0]):
        series = _open(file, is_shaped=False).series
    return {str(i) if series[1:] else "": _entry(images) for i, images in enumerate(series)}


def _open(file: BinaryIO, is_shaped: bool | None = None) -> "TiffFile":
    from tifffile import TiffFile

    # Microscopy formats can name other files, and an upload must never reach the server's own.
    alone = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    opened = TiffFile(file, offset=0, is_shaped=is_shaped, **alone)  # type: ignore[arg-type]
    # tifffile only logs a broken chain of pages, and would return a shorter stack.
    file.seek(opened.pages.next_page_offset or 0)
    if any(struct.unpack(opened.tiff.offsetformat, file.read(opened.tiff.offsetsize))):
        raise EOFError("pages are missing from its end")
    return opened


def _entry(series: "TiffPageSeries") -> Entry:
    from tifffile import COMPRESSION, PHOTOMETRIC

    page, axes = series.keyframe, series.axes
    palette = page.photometric == PHOTOMETRIC.PALETTE
    cmyk = page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4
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
            pixels = np.concatenate([colours, scaled(pixels[1:], [], page.bitspersample)])
        else:
            bits = page.bitspersample if isinstance(page.bitspersample, int) else None
            pixels = scaled(pixels, notes, bits)
        if cmyk:
            pixels = from_cmyk(pixels, notes)
        elif page.photometric == PHOTOMETRIC.MINISWHITE and series.dtype.kind != "f":
            notes.append("It stores white as 0, so it was inverted.")
            pixels[0] = 1 - pixels[0]
        elif page.photometric > PHOTOMETRIC.PALETTE and page.compression != COMPRESSION.JPEG:
            notes.append(f"Its channels are {PHOTOMETRIC(page.photometric).name}, as stored.")
        if page.extrasamples and page.extrasamples[-1]:
            notes.append(ALPHA)
        if page.parent.is_ome and series.kind != "ome":
            notes.append("Only its own pages are read, without its OME metadata.")
        if len(spatial) == 3:
            notes.append(f"Its axes {axes} are read as a stack of {sizes[0]:,} slices.")
        return np.moveaxis(pixels, 0, -len(spatial) - 1).reshape(
            1, -1, *pixels.shape[-len(sizes) :]
        )

    if palette or cmyk:
        channels += (2 if palette else -1) * channels // page.samplesperpixel
    return Entry((1, channels, *sizes), read)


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

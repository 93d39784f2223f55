"""NIfTI volumes, as (1, C, X, Y, Z): the voxels in their stored order, and time as channels."""

import gzip
import io
from importlib import import_module
from math import prod
from typing import Any, BinaryIO

import numpy as np

from instnorm_core.data.files.entry import (
    Entries,
    Entry,
    Geometry,
    Notes,
    require_bytes_within_limit,
)
from instnorm_core.data.files.floats import bytes_per_value, require_real
from instnorm_core.data.files.pixels import scaled
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array
from instnorm_core.wording import number


def packed_nifti(file: BinaryIO) -> Entries:
    return nifti(gzip.GzipFile(fileobj=file, mode="rb"))


def nifti(file: BinaryIO | gzip.GzipFile) -> Entries:
    from nibabel.arrayproxy import ArrayProxy

    header = _header(file)
    shape, stored = header.get_data_shape(), header.get_data_dtype()
    spatial, volumes = shape[:3], prod(shape[3:])

    def read(notes: Notes) -> Array:
        require_bytes_within_limit(header.get_data_offset(), "this one's header takes")
        proxy: Any = ArrayProxy(file, header, mmap=False)  # type: ignore[no-untyped-call]
        if stored.names:  # RGB or RGBA, which NIfTI never scales.
            colours = proxy.get_unscaled()
            voxels = scaled(np.stack([colours[name] for name in stored.names], 3), notes)
        elif (proxy.slope, proxy.inter) == (1, 0):
            voxels = proxy.get_unscaled()
        else:
            require_real(stored)
            voxels = np.asarray(proxy, np.result_type(stored, np.float32))
            notes.append(
                f"Its {stored.name} values became {voxels.dtype}, with the header's slope of "
                f"{number(proxy.slope, 6)} and intercept of {number(proxy.inter, 6)}."
            )
        file.seek(2**24, io.SEEK_CUR)  # Reading to the end makes gzip verify the checksum.
        if volumes > 1:
            notes.append(f"Its {volumes:,} volumes are the channels.")
        return np.moveaxis(voxels.reshape(*spatial, -1, order="F"), -1, 0)[None]

    # The voxels are read through a second copy, and nibabel scales them in up to two of float64.
    rescaled = header.get_slope_inter() not in ((None, None), (1, 0))
    channels = volumes * len(stored.names or "1")
    value_bytes = bytes_per_value(stored, copied=True) + 16 * rescaled
    peak = channels * prod(spatial) * value_bytes
    return {"": Entry((1, channels, *spatial), read, peak, _geometry(header))}


def _geometry(header: Any) -> Geometry | None:
    """None where the header's affine is unusable, which is no reason to refuse the voxels."""
    nibabel: Any = import_module("nibabel")

    dims = len(header.get_data_shape()[:3])
    try:
        affine = header.get_best_affine()
        directions = "".join(nibabel.aff2axcodes(affine)[:dims])
    except (TypeError, ValueError, nibabel.spatialimages.HeaderDataError):
        return None
    oriented = header["sform_code"] or header["qform_code"]  # Otherwise nibabel assumes LAS.
    sizes = nibabel.affines.voxel_sizes(affine)[:dims]
    return Geometry(directions if oriented else "", tuple(sizes.tolist()))


def _header(file: BinaryIO | gzip.GzipFile) -> Any:
    """Read only the header's fixed part, since the extensions after it can be of any size."""
    from nibabel.nifti1 import Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    block = file.read(Nifti2Header.sizeof_hdr)
    kind: Any = Nifti2Header if block[4:7] == b"n+2" else Nifti1Header
    if kind is Nifti1Header and block[344:347] != b"n+1":
        raise InstNormError("It unpacks to something other than a NIfTI volume. Unpack it first.")
    header = kind(block[: kind.sizeof_hdr])
    header.set_data_offset(header.get_data_offset() or kind.single_vox_offset)
    if min(header.get_data_shape()) < 1:
        raise ValueError(f"its shape is {header.get_data_shape()}")
    return header

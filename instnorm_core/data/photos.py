"""The sample photos that scikit-image ships in its package."""

from functools import cache

import numpy as np
import skimage.data
import torch
from torch import Tensor

from instnorm_core.kernels.formats import Array
from instnorm_core.layout import Layout

CREDITS = {
    "astronaut": "NASA, public domain",
    "chelsea": "Stefan van der Walt, CC0",
    "coffee": "Rachel Michetti, CC0",
    "rocket": "SpaceX, public domain",
}
CREDIT_LINE = "Photos from scikit-image: " + "; ".join(f"{k} ({v})" for k, v in CREDITS.items())


@cache
def sample_photo(name: str) -> Tensor:
    """A (3, H, W) photo in 0 to 1. It is shared: don't write to it."""
    return torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1) / 255


def fit(photo: Tensor, height: int, width: int) -> Tensor:
    """The middle of a (C, H, W) photo, cropped to the proportions asked for and resized."""
    zoom = min(photo.shape[1] / height, photo.shape[2] / width)
    for axis, size in ((1, height), (2, width)):
        kept = max(1, round(size * zoom))
        photo = photo.narrow(axis, (photo.shape[axis] - kept) // 2, kept)
    return torch.nn.functional.interpolate(
        photo[None], (height, width), mode="bilinear", antialias=zoom > 1
    )[0]


def photo_rows(layout: Layout, seed: int) -> Array:
    """Photos in any layout: samples cycle through them, and channels through red, green, blue.

    A 1d group is the middle row of pixels, and the slices of a 3d group pan to the right.
    """
    depth, height, width = (1, 1, *layout.spatial)[-3:]
    x = np.empty((layout.samples, layout.channels, depth, height, width), np.float32)
    names = list(CREDITS)
    for n in range(min(layout.samples, len(names))):
        photo = sample_photo(names[(n + seed) % len(names)])
        for c in range(min(layout.channels, 3)):
            plane = fit(photo[c : c + 1], height, width + depth - 1)[0]
            x[n :: len(names), c::3] = plane.unfold(1, width, 1).transpose(0, 1).numpy()
    return x

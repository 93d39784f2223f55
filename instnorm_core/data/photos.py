"""The sample photos that ship with this package, and users' own photos."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.data.files.pixels import ALPHA
from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import Layout
from instnorm_core.wording import span

PICTURES = Path(__file__).parent / "pictures"
CREDITS = {
    "astronaut": "NASA, public domain",
    "chelsea": "Stefan van der Walt, CC0",
    "coffee": "Rachel Michetti, CC0",
    "rocket": "SpaceX, public domain",
}
CREDIT_LINE = "Photos: " + "; ".join(f"{k} ({v})" for k, v in CREDITS.items())
FRAME = 320, 480  # The sample photos' height and width. A user's photo gets as many pixels.
_MOST_ELONGATED = 2.5  # A longer photo is cropped, or it would be a thin strip on the page.
SIDE_STEP = 4  # Sides are multiples of the style network's stride.


@cache
def sample_photo(name: str) -> Tensor:
    """A (3, H, W) photo in 0 to 1. It is shared: don't write to it."""
    from PIL import Image

    pixels = np.array(Image.open(next(PICTURES.glob(f"{name}.*"))))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


def fit(photo: Tensor, height: int, width: int) -> Tensor:
    """The middle of a (C, H, W) photo, cropped to the proportions asked for and resized."""
    zoom = min(photo.shape[1] / height, photo.shape[2] / width)
    for axis, size in ((1, height), (2, width)):
        kept = max(1, round(size * zoom))
        photo = photo.narrow(axis, (photo.shape[axis] - kept) // 2, kept)
    return torch.nn.functional.interpolate(
        photo[None], (height, width), mode="bilinear", antialias=zoom > 1
    )[0]


def as_photo(loaded: Loaded) -> Loaded:
    """A `loaded` grey or colour image as (1, 3, H, W), in its own proportions."""
    image, name = loaded.tensor, loaded.name
    if image.ndim != 4 or len(image) != 1 or image.shape[1] > 4 or not image.numel():
        raise InstNormError(
            f"A photo is (1, C, H, W) with 1 to 4 channels, but {name} holds shape "
            f"{tuple(image.shape)}. Use a PNG, JPEG or TIFF file. Other tensors go in the sidebar."
        )
    low, high = (float(end) / loaded.white for end in image.aminmax())
    if not 0 <= low <= high <= 1:
        raise InstNormError(
            f"A photo's values run from 0 to 1, but those of {name} run from {span(low, high)}. "
            "Rescale it, or save it as a PNG."
        )
    _, channels, height, width = image.shape
    ratio = min(max(height / width, 1 / _MOST_ELONGATED), _MOST_ELONGATED)
    rows, columns = (
        round(math.sqrt(math.prod(FRAME) * stretch) / SIDE_STEP) * SIDE_STEP
        for stretch in (ratio, 1 / ratio)
    )
    colour = fit(image[0, : 3 if channels >= 3 else 1].float(), rows, columns)
    colour = (colour / loaded.white).expand(3, -1, -1)
    change = "Resized" if ratio == height / width else "Cropped and resized"
    notes = {
        f"{change} from {width:,} × {height:,} pixels.": (height, width) != (rows, columns),
        "Grey is repeated in all three channels.": channels < 3,
        "Transparency is ignored.": channels % 2 == 0,
    }
    still_true = (note for note in loaded.notes if note != ALPHA)
    return Loaded(name, colour[None], (*still_true, *filter(notes.get, notes)))


def photo_batch(photos: Sequence[str | Loaded]) -> Tensor:
    """Sample photos, by name, and results of `as_photo`, as one (N, 3, H, W) tensor.

    A batch has one shape, so all are cropped to that of the first of the user's own, if any.
    """
    own = [photo.tensor[0] for photo in photos if isinstance(photo, Loaded)]
    height, width = own[0].shape[1:] if own else FRAME

    def framed(photo: str | Loaded) -> Tensor:
        if isinstance(photo, Loaded):
            return fit(photo.tensor[0], height, width)
        # Keep the top of a sample photo: its middle would cut through the astronaut's head.
        sample = sample_photo(photo)
        return fit(sample[:, : sample.shape[2] * height // width], height, width)

    return torch.stack([framed(photo) for photo in photos]).clamp_(0, 1)  # Resizing rounds.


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

"""What moves a painting: relighting the photo, and cutting it into tiles."""

from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor

from instnorm_core.data.photos import SIDE_STEP
from instnorm_core.features.photos.edits import Lighting
from instnorm_core.features.style.painter import Painting, painter
from instnorm_core.wording import number

LEVELS = 255  # Changes are given in the levels of an 8-bit picture.
REACH = 32  # An output pixel depends on the photo up to this many pixels away, norms aside.
OVERLAPS = list(range(0, REACH + 1, SIDE_STEP))  # Others would shift a tile off the stride.


@dataclass(frozen=True)
class Change:
    """A (3, H, W) picture, and each pixel's largest change of a colour, in levels."""

    pixels: Tensor
    levels: Tensor

    @classmethod
    def between(cls, before: Tensor, after: Tensor) -> "Change":
        return cls(after, (after - before).abs_().contiguous().amax(0) * LEVELS)

    @property
    def mean(self) -> float:
        return self.levels.mean().item()

    @property
    def largest(self) -> float:
        return self.levels.max().item()


@dataclass(frozen=True)
class Relighting:
    """The relit photo, its painting, and its painting with the statistics from before the edit."""

    lighting: Lighting
    photo: Change
    painting: Change
    frozen: Change
    clipped: float  # The share of the relit photo's values that hit black or white.

    @property
    def sentence(self) -> str:
        if self.lighting == Lighting():
            return "Nothing is edited yet. **Move a slider**, and watch which painting follows."
        photo, painting, frozen = (
            number(change.mean, 2) for change in (self.photo, self.painting, self.frozen)
        )
        return (
            f"The photo moves by **{photo}** of {LEVELS} levels on average, and the painting by "
            f"**{painting}**. With frozen statistics, it moves by **{frozen}**."
        )

    @property
    def remainder(self) -> str:
        """Which parts of the edit the first norm can't undo."""
        share = number(100 * self.clipped, 2)
        limits = {
            f"{share}% of the values are clipped to black or white, which no norm can undo.": (
                self.clipped > 0
            ),
            "A tint scales each colour differently, and the first convolution mixes the colours "
            "before any norm, so a tint is only partly undone.": self.lighting.tint != 0,
        }
        return " ".join(filter(limits.get, limits))


def relight(original: Painting, lighting: Lighting) -> Relighting:
    """Paint the photo of `original` again, under another `lighting`."""
    unclipped = torch.from_numpy(lighting(original.photo.numpy()))
    photo, mix = unclipped.clamp(0, 1), original.mix
    return Relighting(
        lighting,
        Change.between(original.photo, photo),
        Change.between(original.pixels, painter(mix)(photo).pixels),
        Change.between(original.pixels, painter(mix, original.statistics)(photo).pixels),
        torch.count_nonzero(photo != unclipped).item() / photo.numel(),
    )


@dataclass(frozen=True)
class Tiling:
    """Each tile is painted with `overlap` more pixels on each side, which are then cut off."""

    per_axis: int = 2
    overlap: int = 0
    whole_statistics: bool = False


@dataclass(frozen=True)
class Seams:
    """The painting made in tiles, against the one made whole."""

    tiling: Tiling
    change: Change

    @property
    def gone(self) -> bool:
        """Whether no pixel is off by enough to round to another level."""
        return self.change.largest < 0.5

    @property
    def sentence(self) -> str:
        mean, largest = number(self.change.mean, 2), number(self.change.largest, 2)
        if self.gone:
            return (
                f"**The seams are gone.** No pixel is more than **{largest}** of {LEVELS} levels "
                "from the painting of the whole photo."
            )
        cause = "Each tile is normalized by its own statistics"
        if self.tiling.whole_statistics:
            cause = "Near the cuts, the convolutions still lack their neighbours"
        return (
            f"**{cause}.** Pixels are off by **{mean}** of {LEVELS} levels on average, and by up "
            f"to **{largest}**."
        )


def paint_in_tiles(whole: Painting, tiling: Tiling) -> Seams:
    """Paint the photo of `whole` again, one tile at a time."""
    paint = painter(whole.mix, whole.statistics if tiling.whole_statistics else None)
    pixels, overlap = torch.empty_like(whole.pixels), tiling.overlap
    cuts = (_cuts(size, tiling.per_axis) for size in whole.photo.shape[1:])
    for (top, bottom), (left, right) in product(*map(pairwise, cuts)):
        above, before = min(top, overlap), min(left, overlap)
        tile = whole.photo[:, top - above : bottom + overlap, left - before : right + overlap]
        painted = paint(tile).pixels[:, above:, before:]
        pixels[:, top:bottom, left:right] = painted[:, : bottom - top, : right - left]
    return Seams(tiling, Change.between(whole.pixels, pixels))


def _cuts(size: int, tiles: int) -> list[int]:
    """A tile starts at a multiple of the network's stride, so its strides meet the same pixels."""
    return [size * i // tiles // SIDE_STEP * SIDE_STEP for i in range(tiles)] + [size]

"""Histograms that count every value, in bins chosen from a sample of them."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.lines import Lines
from instnorm_core.wording import count

_SAMPLE_VALUES = 4096  # Enough to place the bins, and quick to sort.


@dataclass(frozen=True)
class Histogram:
    """Counts in equal bins, and of everything that falls in none of them."""

    edges: Array
    counts: Array
    below: int
    above: int
    nan: int
    infinite: int

    @property
    def total(self) -> int:
        return int(self.counts.sum()) + self.below + self.above + self.nan + self.infinite

    @property
    def omission(self) -> str:
        """What the bins leave out, or nothing."""
        parts = {
            f"{count(self.below, 'value')} below the bins": self.below,
            f"{count(self.above, 'value')} above the bins": self.above,
            f"{self.nan:,} NaN": self.nan,
            f"{self.infinite:,} infinite": self.infinite,
        }
        return ", ".join(filter(parts.get, parts))


def histogram(x: Tensor, lines: Lines | None = None, *, most_bins: int = 96) -> Histogram:
    """The distribution of a contiguous tensor's values.

    Args:
        x: The values.
        lines: A line for each group, to apply before counting.
        most_bins: About how many bins to use at most. Small tensors get fewer.
    """
    size = x.numel()
    places = _sample_places(size)
    sample = as_floats(x.reshape(-1)[torch.from_numpy(places)])
    if lines is None:
        lines, precision = Lines.identity(), torch.finfo(x.dtype).eps
    else:
        sample = lines(sample, places // (size // len(lines.shift)))
        precision = torch.finfo(torch.float64).eps
    wanted = min(most_bins, round(2.5 * math.sqrt(size)))
    start, width, bins = _bins(sample[np.isfinite(sample)], wanted, precision, len(sample) < size)
    with np.errstate(all="ignore"):
        scaled = lines.shift, lines.scale / width, lines.offset / width - start / width
    below, *counts, above, nan, infinite = kernel_for(x).histogram(x, *scaled, bins).tolist()
    used = np.flatnonzero(counts)
    first, stop = (used[0], used[-1] + 1) if used.size else (0, bins)
    edges = (start / width + np.arange(first, stop + 1)) * width
    return Histogram(edges, np.array(counts[first:stop]), below, above, nan, infinite)


@lru_cache(maxsize=16)
def _sample_places(size: int) -> Array:
    if size <= _SAMPLE_VALUES:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).integers(size, size=_SAMPLE_VALUES))


def _bins(sample: Array, wanted: int, precision: float, partial: bool) -> tuple[float, float, int]:
    """The first edge, the width and the number of bins.

    Far outliers are left off the axis, or they would squeeze everything else into one bin. The
    width is a power of two, and no finer than the values' own spacing, or some bins would hold
    more possible values than their neighbours and draw a comb that isn't in the data.
    """
    if not sample.any():
        return -0.5, 1.0, 1
    ordered = np.sort(sample).clip(-1e300, 1e300)
    tenth = len(ordered) // 10
    body_low, body_high = float(ordered[tenth]), float(ordered[-1 - tenth])
    if reach := 3 * (body_high - body_low):
        ordered = ordered[(ordered >= body_low - reach) & (ordered <= body_high + reach)]
    low, high = float(ordered[0]), float(ordered[-1])
    margin = (high - low) / 2 if partial else 0  # A sample misses the ends of the tails.
    spacing = precision * 2.0 ** math.floor(math.log2(max(-low, high, 1e-290)))
    width = 2.0 ** math.ceil(math.log2(max((high - low) / wanted, spacing)))
    low, high = low - margin, high + margin
    start = math.floor(low / width) * width
    if width == spacing and precision > 1e-10:
        start -= width / 2  # A bin holds one possible value: centre the bar on it.
    return start, width, int((high - start) / width) + 1

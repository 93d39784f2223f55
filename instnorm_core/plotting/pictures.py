"""Values as colours: the scale that pictures share, and pictures sent as small PNG images."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.plotting.style import DIVERGING, NOT_FINITE, SEQUENTIAL, Part, finite_range
from instnorm_core.wording import digits_for, number

# Four pictures of this size, as base64, leave a third of a page's 500 kB for all else.
PICTURE_BYTES = 60_000
BLANK, SPOILED, FIRST_COLOUR = range(3)  # Places in an image's palette.
_GREYS = ("#000000", "#FFFFFF")
_BLUES, _ORANGES = ("#3E93E0", "#9CD2FA", "#D5ECFF"), ("#E98A3C", "#FFCF94", "#FFEBCB")
_ON_BLACK = (*_BLUES[::-1], "#000000", *_ORANGES)
_COLOUR_BITS = 7
_SWATCHES = 18
_TAIL = 100  # One value in this many saturates at each end, or outliers would fade the rest.
_SAMPLE = 20_000  # Enough values to find those tails.
_FAINT = 0.25  # A picture that reaches less of a shared scale than this would look blank.
_ROUNDING = 1e-13  # Averages of equal values differ by less than this share of their size.


@dataclass(frozen=True)
class ColourScale:
    """Colours for the values from `low` to `high`.

    Where they have both signs, 0 is white. A `knee` gives half of the colours to the values within
    ±knee, so that a picture of small values still shows beside one of large values. A `grey` scale
    suits medical scans, and has colours only within the knee.
    """

    low: float
    high: float
    knee: float = 0.0
    grey: bool = False
    saturated: tuple[bool, bool] = (False, False)

    @classmethod
    def of(cls, *pictures: Sequence[Array], grey: bool = False) -> "ColourScale":
        """One scale for several `pictures`, each of which is a list of arrays."""
        values = [np.concatenate(parts, axis=None) for parts in pictures]
        bodies, wholes = (np.array([*map(find, values)]) for find in (_body, finite_range))
        (low, high), (least, most) = finite_range(bodies), finite_range(wholes)
        # On a grey scale the colours jump at the knee, so the fainter picture must stay inside it.
        knee = float(abs(wholes if grey else bodies).max(axis=1).min()) * (1.05 if grey else 1)
        faint = low < 0 < high and knee < _FAINT * max(-low, high)
        return cls(low, high, knee if faint else 0.0, grey, (least < low, most > high))

    @property
    def centred(self) -> bool:
        return self.low < 0 < self.high and (self.knee > 0 or not self.grey)

    @np.errstate(all="ignore")
    def shade(self, values: Array) -> Array:
        """Where each of `values` lies on the scale, from 0 to 1."""
        reach, values = max(-self.low, self.high), values.clip(self.low, self.high)
        if not self.centred:
            if self.high - self.low <= _ROUNDING * reach:
                return np.where(np.isnan(values), np.nan, 0.5)
            return (values / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        shares = values / reach
        if self.knee:
            inner = values.clip(-self.knee, self.knee)
            shares = inner / self.knee / 2 + (values - inner) / (reach - self.knee) / 2
        return shares / 2 + 0.5

    def colours(self, shades: Array) -> list[str]:
        """The colour at each of `shades`."""
        if not self.grey:
            rgb = _mixed(DIVERGING if self.centred else SEQUENTIAL, shades)
        elif not self.knee:
            rgb = _mixed(_GREYS, shades)
        else:
            corners = np.array([self.low, -self.knee, self.knee, self.high]).clip(
                self.low, self.high
            )
            shares = (corners / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
            greys = _mixed(_GREYS, np.interp(shades, self.shade(corners), shares))
            inside = abs(shades - 0.5) <= 0.25
            rgb = np.where(inside[:, None], _mixed(_ON_BLACK, 2 * shades - 0.5), greys)
        return ["#" + colour.tobytes().hex() for colour in rgb]

    def colouring(self) -> Part:
        """The options that give a heatmap this scale."""
        high = self.high if self.high > self.low else self.low + max(1, abs(self.low))
        shares = np.linspace(0, 1, 25)
        stops = np.r_[
            self.low * (1 - shares) + high * shares, self.knee * np.r_[2 * shares - 1, -1.01, 1.01]
        ]
        stops = np.unique(stops.clip(self.low, high))
        with np.errstate(all="ignore"):
            places = (stops / 2 - self.low / 2) / (high / 2 - self.low / 2)
        places = np.r_[0, np.nan_to_num(places)[1:-1], 1].tolist()
        stepped = list(zip(places, self.colours(self.shade(stops)), strict=True))
        return {"colorscale": stepped, "zmin": self.low, "zmax": high, "showscale": False}

    def key(self) -> str:
        """The scale as a line of plotly's rich text: values, with the colours between them.

        It draws in a fraction of the time of plotly's colour bar, which lays a figure out twice.
        """
        inner = {-self.knee, 0.0, self.knee} if self.centred else set()
        values = sorted({self.low, self.high} | {v for v in inner if self.low < v < self.high})
        digits = digits_for(max(-self.low, self.high), self.high - self.low, 2)
        labels = [number(value, digits) for value in values]
        labels[0] = "≤ " * self.saturated[0] + labels[0]
        labels[-1] = "≥ " * self.saturated[1] + labels[-1]
        text, shades = labels[0], self.shade(np.array(values))
        for label, (first, last) in zip(labels[1:], pairwise(shades), strict=True):
            edges = np.linspace(first, last, max(2, round(_SWATCHES * (last - first))) + 1)
            colours = self.colours(edges[:-1] / 2 + edges[1:] / 2)
            swatches = "".join(f"<span style='color:{colour}'>█</span>" for colour in colours)
            text += f" {swatches} {label}"
        return text

    def png(self, values: Array, drawn: Array | None = None, most: int = PICTURE_BYTES) -> bytes:
        """`values` as an image, transparent where `drawn` is false.

        Noise doesn't compress, so it gets fewer colours, until the image has at `most` bytes.
        """
        finite, bits, shades = np.isfinite(values), _COLOUR_BITS, self.shade(values)
        first, last = finite_range(shades)  # The palette has only the colours that are used.
        shares = np.where(finite, (shades - first) / (last - first or 1), 0).astype(np.float32)
        while True:
            steps = 2**bits - 1
            pixels = np.where(
                finite, (shares * steps + 0.5).astype(np.uint8) + FIRST_COLOUR, SPOILED
            )
            colours = self.colours(np.linspace(first, last, steps + 1))
            image = png(pixels if drawn is None else pixels * drawn, colours)
            if len(image) <= most or bits == 2:
                return image
            bits = max(2, bits - math.ceil(8 * (len(image) - most) / values.size))


def png(pixels: Array, colours: Sequence[str]) -> bytes:
    """An image of `pixels`: BLANK, SPOILED, or one of the hex `colours` from FIRST_COLOUR on."""
    from PIL import Image  # Not at the top, so that importing the core doesn't load it.

    image = Image.fromarray(pixels.astype(np.uint8))
    palette = (name[1:].ljust(8, "F") for name in ("#00000000", NOT_FINITE, *colours))
    image.putpalette(bytes.fromhex("".join(palette)), "RGBA")
    image.save(file := io.BytesIO(), "PNG", compress_level=2)
    return file.getvalue()


def image_trace(image: bytes, x: tuple[float, float], y: tuple[float, float]) -> Part:
    """A PNG `image`, stretched over the ranges `x` and `y`."""
    from PIL import Image

    width, height = Image.open(io.BytesIO(image)).size
    dx, dy = (x[1] - x[0]) / width, (y[1] - y[0]) / height
    place = {"x0": x[0] + dx / 2, "dx": dx, "y0": y[0] + dy / 2, "dy": dy}
    source = "data:image/png;base64," + base64.b64encode(image).decode()
    return {"type": "image", "source": source, "hoverinfo": "skip", **place}


def _body(values: Array) -> tuple[float, float]:
    """The range of the finite values, less their far tails if any range is left without those."""
    sample = values[:: len(values) // _SAMPLE | 1]
    ordered = np.sort(sample[np.isfinite(sample)])
    tail = len(ordered) // _TAIL
    low, high = finite_range(ordered[tail : len(ordered) - tail])
    return (low, high) if low < high else finite_range(values)


def _mixed(hues: Sequence[str], shades: Array) -> Array:
    """The RGB of each of `shades`, which run from the first hue at 0 to the last at 1."""
    from PIL import ImageColor

    corners, places = np.array([*map(ImageColor.getrgb, hues)]).T, np.linspace(0, 1, len(hues))
    return np.column_stack([np.interp(shades, places, rgb) for rgb in corners]).round().astype("u1")

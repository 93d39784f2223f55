"""A style's γ and β as a map, and photos, paintings and activations as pictures."""

from functools import cache

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import CREDITS, PICTURES
from instnorm_core.features.photos.figures import jpeg
from instnorm_core.features.style.experiments import LEVELS, Change
from instnorm_core.features.style.painter import Mix
from instnorm_core.features.style.parameters import Parameters
from instnorm_core.kernels.formats import Array
from instnorm_core.models.style_network import STYLES
from instnorm_core.plotting.style import Figure, Part, axis, colours, figure, labelled_axis

BRIGHTEST_CHANGE = 100  # In levels. The scale is fixed, so that a smaller change looks darker.
# The colours of the lowest value, of the highest, and of the one half way.
_CHANGE_COLOURS = "#0B0E1A", "#FFF9E8", "#D55E00"
_ACTIVATION_COLOURS = "#161B3D", "#F6F7E4", "#3C8FB0"
_SWATCH = 144, 144
_CARD_SIDE = 200
_CARD_SIGMAS = 2.5  # An activation this many σ from its channel's mean is darkest or brightest.


def picture(pixels: Tensor) -> bytes:
    """(3, H, W) values from 0 to 1, as a JPEG file."""
    return jpeg(_image(pixels.permute(1, 2, 0).numpy() * LEVELS))


def change_picture(change: Change) -> bytes:
    """Dark where nothing changed, and brightest from `BRIGHTEST_CHANGE` levels on."""
    grey = _image(change.levels.numpy() * (LEVELS / BRIGHTEST_CHANGE))
    return jpeg(ImageOps.colorize(grey, *_CHANGE_COLOURS))


@cache
def swatch(style: str) -> bytes:
    """The middle of the painting that `style`, a key of `STYLES`, was learned from."""
    with Image.open(PICTURES / f"{style}.jpg") as painting:
        return jpeg(ImageOps.fit(painting, _SWATCH))


def artist(style: str) -> str:
    """The surname of the painter of `style`."""
    return STYLES[style].partition(",")[0].partition(" ")[2].title()


def credit(photo: str | Loaded, mix: Mix) -> str:
    """Where `photo` comes from, and each painting with its share of `mix`."""
    total = sum(mix.values())
    shares = "; ".join(f"{mix[style] / total:.0%} {work}" for style, work in STYLES.items())
    source = photo.name if isinstance(photo, Loaded) else f"{photo} ({CREDITS[photo]})"
    return f"Styles, from paintings in the public domain: {shares}. Photo: {source}."


def block_of(layer: str) -> str:
    """The part of the network that the norm called `layer` is in."""
    module = layer.partition(".")[0]
    if module.startswith("res"):
        return f"Residual block {module.removeprefix('res')}"
    return "Decoder" if module.startswith("up") else "Encoder"


def activation_picture(x: Tensor) -> bytes:
    """The channel with the largest σ in a layer's (1, C, H, W) input."""
    channel = x[0, x[0].std((1, 2)).argmax()].numpy()
    z = (channel - channel.mean()) / (channel.std() or 1)
    grey = _image((z / _CARD_SIGMAS + 1) * LEVELS / 2)
    grey.thumbnail((_CARD_SIDE, _CARD_SIDE))
    return jpeg(ImageOps.colorize(grey, *_ACTIVATION_COLOURS))


def parameter_map(parameters: Parameters) -> Figure:
    """γ − 1 above β, so that 0 changes nothing in either. The scale is the same for every mix."""
    layers, symbols = parameters.layers, ["γ − 1", "β"]
    above, below = ([f"{symbol} of {layer}" for layer in layers] for symbol in symbols)
    blank = np.full_like(parameters.bias[:1], np.nan)
    trace: Part = colours(-1, 1) | {
        "type": "heatmap",
        "z": np.vstack([parameters.weight - 1, blank, parameters.bias]).astype(np.float32),
        "y": [*above, " ", *below],
        "hoverongaps": False,
        "hovertemplate": "%{y}, channel %{x}: %{z:.2f}<extra></extra>",
    }
    trace["colorbar"] |= {"dtick": 1}
    middles = [len(layers) // 2, len(layers) // 2 + len(layers) + 1]
    return figure(
        "This style: a row for each norm",
        [trace],
        height=232,
        margin={"l": 40, "r": 36, "t": 28, "b": 36},
        xaxis=axis("channel", dtick=16, showgrid=False, zeroline=False, fixedrange=True),
        yaxis=labelled_axis(middles, symbols, autorange="reversed", fixedrange=True),
    )


def _image(levels: Array) -> Image.Image:
    return Image.fromarray((levels + 0.5).clip(0, LEVELS).astype(np.uint8))

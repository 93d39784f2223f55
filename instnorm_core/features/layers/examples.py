"""Second runs of the built-in network, to compare with its capture."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from instnorm_core.data.photos import photo_batch
from instnorm_core.models.builtin import MIX, PHOTO
from instnorm_core.models.capture import Capture, capture
from instnorm_core.models.style_network import StyleNetwork, style_network

_KERAS_EPS = 1e-3


class Example(NamedTuple):
    """What the second run is, in words, and how to make it from a fresh network and the photo."""

    story: str
    run: Callable[[StyleNetwork, Tensor], Capture]

    def capture(self) -> Capture:
        """Run it."""
        return self.run(style_network(MIX), photo_batch([PHOTO]))


def _wrong_eps(network: StyleNetwork, photo: Tensor) -> Capture:
    network.res2.norm1.eps = _KERAS_EPS
    return capture(network, photo)


def _half(network: StyleNetwork, photo: Tensor) -> Capture:
    return capture(network.half(), photo.half())


def _tile(network: StyleNetwork, photo: Tensor) -> Capture:
    height, width = photo.shape[2:]
    return capture(network, photo[..., : height // 2, : width // 2])


EXAMPLES = {
    "wrong ε": Example("a port in which one layer has Keras's default ε", _wrong_eps),
    "half precision": Example("the same network in float16", _half),
    "one tile": Example("the same network on the photo's top left quarter", _tile),
}

"""The capture that the dashboard shows until a visitor brings one: the trained style network's."""

from collections.abc import Mapping
from types import MappingProxyType

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import photo_batch
from instnorm_core.models.capture import Capture, capture
from instnorm_core.models.style_network import style_network

PHOTO = "chelsea"
MIX = MappingProxyType({"starry-night": 100.0})


def builtin_capture(photo: str | Loaded = PHOTO, mix: Mapping[str, float] = MIX) -> Capture:
    """The style network's layers on one photo.

    Args:
        photo: A sample photo's name, or a result of `as_photo`.
        mix: The amount of each style, as `style_network` takes it.
    """
    return capture(style_network(mix), photo_batch([photo]))

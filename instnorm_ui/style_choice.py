"""The photo and the mix of styles in the link. They make the built-in capture on every page."""

from instnorm_core.data.files import Loaded
from instnorm_core.data.photos import CREDITS
from instnorm_core.models.builtin import MIX, PHOTO
from instnorm_core.models.style_network import STYLES
from instnorm_ui import link, shelf

KEY = "photo"
FULL = 100  # The largest amount of a style.
USUAL_MIX = dict.fromkeys(STYLES, 0) | {key: round(amount) for key, amount in MIX.items()}


def photo() -> str | Loaded:
    return photo_at(KEY, PHOTO)


def photo_at(key: str, default: str) -> str | Loaded:
    """A sample photo's name, or the user's own photo, as the link's `key` chooses."""
    name: str = link.checked(key, default, photo_options(default))
    if name != shelf.YOUR_FILE:
        return name
    own: Loaded | None = shelf.chosen(f"{key}_file", f"The page shows {key}={default} instead.")
    return own or default


def photo_options(default: str) -> list[str]:
    return list(dict.fromkeys([default, *CREDITS, shelf.YOUR_FILE]))


def mix() -> dict[str, int]:
    """The amount of each style. Where all are 0, they count as equal."""
    amounts = {key: link.checked(key, usual, low=0, high=FULL) for key, usual in USUAL_MIX.items()}
    return amounts if any(amounts.values()) else dict.fromkeys(STYLES, 1)

"""How the axes of a loaded tensor are read, and when that reading deserves a second look."""

from dataclasses import dataclass

from instnorm_core.errors import InstNormError
from instnorm_core.norm.layout import SPATIAL_AXES

_MOST_COLOURS = 4


@dataclass(frozen=True)
class Reading:
    """A stored shape, with a meaning for each axis."""

    stored: tuple[int, ...]
    batched: bool
    channels_last: bool = False

    @property
    def dims(self) -> int:
        return len(self.stored) - 1 - self.batched

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape once the channels are where torch expects them."""
        if not self.channels_last:
            return self.stored
        return (*self.stored[: self.batched], self.stored[-1], *self.stored[self.batched : -1])

    @property
    def axes(self) -> str:
        """The stored axes, such as "(N, H, W, C)"."""
        spatial = SPATIAL_AXES[self.dims]
        letters = "N" * self.batched + (f"{spatial}C" if self.channels_last else f"C{spatial}")
        return f"({', '.join(letters)})"

    @property
    def alternative(self) -> str:
        """The other meaning that the rank allows, in a sentence."""
        other = Reading(self.stored, not self.batched, self.channels_last)
        if other.dims in SPATIAL_AXES:
            return f"With {len(self.stored)} axes, it could also be {other.dims}d, {other.axes}."
        if not self.batched:
            return f"Each {'column' if self.channels_last else 'row'} is a group."
        return ""

    @property
    def looks_channels_last(self) -> bool:
        """The last axis is the odd one out: as short as colours are, or after a square or cube."""
        *between, last = self.stored[self.batched :]
        if self.channels_last or (between[1:] and last == between[-1]):
            return False
        square = len(between) > 1 and len(set(between)) == 1
        return square or last <= _MOST_COLOURS < min(between)


def readings(stored: tuple[int, ...]) -> list[Reading]:
    """The one or two channels-first readings of a shape, the batched one first."""
    both = Reading(stored, batched=True), Reading(stored, batched=False)
    return [reading for reading in both if reading.dims in SPATIAL_AXES]


def showable(shapes: dict[str, tuple[int, ...]], name: str) -> list[str]:
    """The keys of those of a file's arrays that fit some layout."""
    if keys := [key for key, shape in shapes.items() if readings(shape) and all(shape)]:
        return keys
    found = ", ".join(map(str, sorted(set(shapes.values()))[:5]))
    raise InstNormError(
        f"Can't show {name}. A tensor needs 2 to 5 axes, from (C, L) to (N, C, D, H, W), none of "
        f"them empty, but it has only {found}. "
        "Reshape it to one of these."
    )

"""The group and the value that are picked, and the window of groups drawn around them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from instnorm_core.norm.layout import Layout

WINDOW_GROUPS = 24


class Pick(NamedTuple):
    """A group, and a position among its values in row-major order."""

    sample: int = 0
    channel: int = 0
    value: int = 0

    @classmethod
    def usual(cls, layout: Layout) -> "Pick":
        """The first value or, in a volume, the centre: the slices through a corner show nothing."""
        centre = np.ravel_multi_index([size // 2 for size in layout.spatial], layout.spatial)
        return cls(value=int(centre) if layout.dims == 3 else 0)

    def group(self, layout: Layout) -> int:
        return self.sample * layout.channels + self.channel

    def index(self, layout: Layout) -> tuple[int, ...]:  # type: ignore[override]
        within = np.unravel_index(self.value, layout.spatial)
        return (self.sample, self.channel, *map(int, within))[not layout.batched :]


def group_name(layout: Layout, group: int) -> str:
    sample, channel = divmod(int(group), layout.channels)
    return f"n={sample}, c={channel}" if layout.batched else f"c={channel}"


@dataclass(frozen=True)
class Window:
    """The block of groups that a picture has room for."""

    layout: Layout
    samples: range
    channels: range

    @classmethod
    def around(cls, layout: Layout, pick: Pick, budget: int = WINDOW_GROUPS) -> "Window":
        """The page that holds the pick. Pages are fixed, so a pick within one moves nothing."""
        width = min(layout.channels, budget, 8 if layout.samples <= 3 else 6)
        height = min(layout.samples, budget // width, 6)
        top, left = pick.sample - pick.sample % height, pick.channel - pick.channel % width
        samples, channels = range(layout.samples), range(layout.channels)
        return cls(layout, samples[top : top + height], channels[left : left + width])

    @property
    def groups(self) -> list[int]:
        return [n * self.layout.channels + c for n in self.samples for c in self.channels]

    @property
    def omission(self) -> str:
        shown, total = len(self.groups), self.layout.groups
        return (
            f"Showing {shown} of {total:,} groups, around the picked one." if shown < total else ""
        )

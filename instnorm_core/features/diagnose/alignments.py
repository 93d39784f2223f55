"""A way to pair y's values with x's and to split both into groups."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.measure.sampling import evenly_spaced

MAX_GROUPS = 2**21  # Each takes some hundreds of bytes.
_SAMPLE = (4, 8, 96)  # The samples, channels and values of a quick first look.


@dataclass(frozen=True)
class Alignment:
    """x and y as views of any shape. In row-major order, both are (samples, channels, values).

    `findings` holds the cause that this pairing implies. Each channel has `per_channel` groups
    in a sample, or 0 if groups cross the channels. `bare` says that the intended γ and β have been
    taken out of y, and `regrouped` that another axis of x stands for the channels.
    """

    x: Tensor
    y: Tensor
    groups: tuple[int, int]
    findings: Findings = field(default_factory=dict)
    per_channel: int = 1
    bare: bool = False
    regrouped: bool = False

    @classmethod
    def along(
        cls, x: Tensor, y: Tensor, findings: Findings, regrouped: bool = False
    ) -> "Alignment":
        """For tensors that are both (N, C, ...)."""
        return cls(x, y, (x.shape[0], x.shape[1]), findings, regrouped=regrouped)

    @property
    def has_channels(self) -> bool:
        """Whether each group is a whole channel, which could have a line of its own."""
        return self.per_channel == 1

    @property
    def size(self) -> int:
        """The number of values in a group."""
        return self.x.numel() // (self.groups[0] * self.groups[1])

    def pairs_like(self, other: "Alignment") -> bool:
        """Whether a sample shows the two to be the same, as they can be where sides are equal."""
        return self.groups == other.groups and all(map(torch.equal, self.sample, other.sample))

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor]:
        """x and y as (samples, channels, values). They are copied only where no view can do."""
        return self.x.reshape(*self.groups, -1), self.y.reshape(*self.groups, -1)

    @cached_property
    def sampled(self) -> tuple[np.ndarray, ...]:
        """The sample, channel and position of some evenly spaced values."""
        return np.ix_(*map(evenly_spaced, (*self.groups, self.size), _SAMPLE))

    @cached_property
    def sample(self) -> tuple[Tensor, Tensor]:
        """x and y at those places, on the host."""
        places = torch.from_numpy(np.ravel_multi_index(self.sampled, (*self.groups, self.size)))
        x, y = (tensor.take(places.to(tensor.device)).cpu() for tensor in (self.x, self.y))
        return x, y

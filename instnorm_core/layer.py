"""The settings that one InstanceNorm layer of a model ran with."""

from dataclasses import dataclass

from instnorm_core.kernels.formats import Array
from instnorm_core.normalization import Stats


@dataclass(frozen=True, eq=False)
class Layer:
    """`running` holds a tracking layer's buffers, as they were before the call."""

    batched: bool
    eps: float
    weight: Array | None = None
    bias: Array | None = None
    running: Stats | None = None
    training: bool = False

    @property
    def applied_running(self) -> Stats | None:
        """Only in eval mode do the running statistics take the place of the input's."""
        return None if self.training else self.running

"""Counting a tensor's NaN and infinite values, so that a sentence can name them."""

from typing import NamedTuple

from torch import Tensor

from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.wording import count, listed


class NonFinite(NamedTuple):
    """It is false where there are none, and prints as "2 NaN values and 1 infinite value"."""

    nan: int
    infinite: int

    def __bool__(self) -> bool:
        return any(self)

    def __str__(self) -> str:
        kinds = zip(self, ("NaN value", "infinite value"), strict=True)
        return listed([count(*kind) for kind in kinds if kind[0]] or ["no NaN or infinite value"])


def non_finite(tensor: Tensor) -> NonFinite:
    """Count them in `tensor`, which mustn't be empty."""
    if all(end.isfinite() for end in tensor.aminmax()):  # One quick pass settles most tensors.
        return NonFinite(0, 0)
    parts = tensor.flatten().split(CHUNK_VALUES)
    return NonFinite(
        *(sum(int(f(part).sum()) for part in parts) for f in (Tensor.isnan, Tensor.isinf))
    )

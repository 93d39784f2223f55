"""How a shape is read: which axes tell groups apart, and which ones a group spans."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from instnorm_core.errors import InstNormError

MAX_VALUES = 2**28  # 2 GiB of float64, which is also the largest file.
SPATIAL_AXES = {1: "L", 2: "HW", 3: "DHW"}


@dataclass(frozen=True, slots=True)
class Layout:
    """One of torch's six layouts. Unbatched input counts as one sample."""

    shape: tuple[int, ...]
    batched: bool
    samples: int
    channels: int
    spatial: tuple[int, ...]
    groups: int
    group_size: int

    @property
    def size(self) -> int:
        return self.groups * self.group_size

    @property
    def dims(self) -> int:
        return len(self.spatial)

    @property
    def stats_shape(self) -> tuple[int, ...]:
        return self.shape[: -self.dims]

    @property
    def torch_class(self) -> str:
        return f"InstanceNorm{self.dims}d"

    @property
    def axes(self) -> str:
        """The axis letters, such as "NCHW"."""
        return ("NC" if self.batched else "C") + SPATIAL_AXES[self.dims]

    def __str__(self) -> str:
        return f"({', '.join(self.axes)}) = {self.shape}"


@lru_cache(maxsize=256)  # On a tiny tensor this would cost more than the kernel.
def layout_of(shape: tuple[int, ...], batched: bool = True, channels_last: bool = False) -> Layout:
    """Read `shape` as (N, C, ...) or (C, ...). Rank alone can't tell which.

    With `channels_last`, it is read as (N, ..., C) or (..., C), and the layout has C moved forward.
    """
    shape = tuple(shape)
    leading = 2 if batched else 1
    if len(shape) - leading not in SPATIAL_AXES:
        raise _wrong_rank(shape, batched, channels_last)
    if channels_last:
        shape = (*shape[: leading - 1], shape[-1], *shape[leading - 1 : -1])
    samples, channels = shape[0] if batched else 1, shape[leading - 1]
    spatial = shape[leading:]
    return Layout(shape, batched, samples, channels, spatial, samples * channels, prod(spatial))


def _wrong_rank(shape: tuple[int, ...], batched: bool, channels_last: bool) -> InstNormError:
    orders = (axes + "C" if channels_last else "C" + axes for axes in SPATIAL_AXES.values())
    one, two, three = (", ".join("N" + order if batched else order) for order in orders)
    rule = f"{'Batched' if batched else 'Unbatched'} input is ({one}), ({two}) or ({three})"
    fix = "Reshape it to one of these."
    if len(shape) == (2 if batched else 5):
        fix = f"If it has {'no' if batched else 'a'} batch axis, use batched={not batched}."
    return InstNormError(f"{rule}, but got shape {shape}. {fix}")


def require_spread(layout: Layout) -> None:
    """Refuse groups too small to have a variance, as torch does."""
    if layout.group_size < 2:
        raise InstNormError(
            f"A group needs at least 2 values to have a spread, but {layout} gives it "
            f"{layout.group_size}. Make a spatial axis longer, or check which axis is the batch."
        )


def require_within_limit(shape: tuple[int, ...]) -> None:
    """Refuse a tensor that is too large to generate or load, before it is allocated."""
    if prod(shape) > MAX_VALUES:
        raise InstNormError(
            f"A tensor can have up to 2^28 = {MAX_VALUES:,} values, but shape {tuple(shape)} has "
            f"{prod(shape):,}. Use fewer samples or channels, or a smaller crop."
        )

"""How an edit to the first photo of a batch changes each norm's output, and colour transfer.

Values are never clipped. Only the pictures made from them are.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.compare.norms import Norm, norm_output
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.normalization import Stats, group_stats, instance_norm
from instnorm_core.wording import number

COLOURS = ("red", "green", "blue")
PIXEL_RANGE, OUTPUT_RANGE = (0.0, 1.0), (-2.5, 2.5)  # What black and white stand for.
_TINT_GAINS = np.array([0.5, 0.0, -0.5])  # How much a tint of 1 adds to each colour's gain.
_BINS = 64
_EPS_SHOWS = 0.1  # The ratio of eps to a variance at which it takes 5% off the output.


@dataclass(frozen=True)
class Lighting:
    """Contrast is a factor around mid-grey. A positive tint adds red and takes away blue."""

    brightness: float = 0.0
    contrast: float = 1.0
    tint: float = 0.0

    def __call__(self, photo: Array) -> Array:
        gain = 1 + self.tint * _TINT_GAINS
        scale, shift = gain * self.contrast, gain * (0.5 - 0.5 * self.contrast + self.brightness)
        scale, shift = (part.astype(photo.dtype)[:, None, None] for part in (scale, shift))
        return photo * scale + shift  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Histograms:
    """Each colour's counts in two photos, (3, bins) each. The shared edges span every value."""

    edges: Array
    reference: Array
    now: Array


@dataclass(frozen=True)
class Stage:
    """The batch after the edit, as the input or as one norm's output.

    `moved` has each photo's root mean square change. The histograms are of the edited photo.
    """

    name: str
    pictures: Array
    clipped: float
    moved: Array
    histograms: Histograms


@dataclass(frozen=True)
class Relit:
    input: Stage
    instance: Stage
    batch: Stage
    eps: float
    var: Array  # Of the edited photo's channels.

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.input, self.instance, self.batch

    @property
    def eps_shows(self) -> bool:
        return bool(self.eps > _EPS_SHOWS * self.var.min())

    @property
    def sentence(self) -> str:
        if self.eps_shows:
            var = self.var.min()
            return (
                f"**ε {'dominates' if self.eps > var else 'starts to show'}**: it is "
                f"{number(self.eps)}, and photo 1's {COLOURS[self.var.argmin()]} variance is "
                f"{number(var, 2)}. After instance norm, that channel's σ is only "
                f"**{number(np.sqrt(var / (var + self.eps)), 2)}**."
            )
        if not self.input.moved.any():
            return "Nothing is edited yet. **Move a slider**, and see which outputs follow."
        ours, (theirs, *mates) = self.instance.moved[0], self.batch.moved
        return (
            f"Editing photo 1 moves instance norm's output by **{number(ours, 2)}**. Batch norm's "
            f"moves by **{number(theirs, 2)}**, and by **{number(max(mates), 2)}** in a photo that "
            "nobody touched."
        )

    @property
    def clipping(self) -> str:
        shares = ", ".join(f"{s.name.lower()} {s.clipped:.1%}" for s in self.stages)
        return (
            f"Pictures show inputs from 0 to 1 and outputs from {OUTPUT_RANGE[0]} to "
            f"{OUTPUT_RANGE[1]}, and clip the rest ({shares}). No number is clipped."
        )


@dataclass(frozen=True)
class Transfer:
    """The first photo, the second, and the first with the second's colours, in that order."""

    pictures: Array
    clipped: float
    stats: Stats
    histograms: Histograms

    def table(self) -> list[dict[str, str]]:
        return [
            {"mean ± σ": name}
            | {c: f"{m:.2f} ± {v**0.5:.2f}" for c, m, v in zip(COLOURS, mean, var, strict=True)}
            for name, mean, var in zip(("photo 1", "photo 2", "result"), *self.stats, strict=True)
        ]

    @property
    def sentence(self) -> str:
        both = np.hstack([self.stats.mean, np.sqrt(self.stats.var)])
        before, after = (number(round(abs(both[i] - both[1]).max(), 4), 2) for i in (0, 2))
        return (
            f"The distance to photo 2's means and σ goes from {before} to {after}, while each "
            f"histogram keeps its shape. The picture clips {self.clipped:.1%} of the values."
        )


@remembered
def batch_norm(case: Case) -> Tensor:
    """The output of batch norm in training, where all samples share a channel's statistics."""
    return norm_output(case, Norm("batch", case.layout.samples, 1))


def colour_transfer(photo: Tensor, donor: Tensor, strength: float, eps: float) -> Tensor:
    """AdaIN on (C, H, W) pixels: instance norm, with the donor's σ as γ and its mean as β.

    Blending those with the photo's own is the same as blending the result with the photo.
    """
    mean, var = group_stats(torch.stack([photo, donor]))
    weight, bias = (torch.lerp(own, other, strength) for own, other in ((var + eps).sqrt(), mean))
    return instance_norm(photo, batched=False, eps=eps, weight=weight, bias=bias)


@remembered
def relight(case: Case, lighting: Lighting) -> Relit:
    """Edit the first photo of a (N, 3, H, W) CPU batch, and measure what moves."""
    values = case.x.numpy().copy()
    values[0] = lighting(values[0])
    edited = Case(values, case.layer)
    return Relit(
        _stage("Input", case.x, edited.x, PIXEL_RANGE),
        _stage("Instance norm", case.y, edited.y, OUTPUT_RANGE),
        _stage("Batch norm", batch_norm(case), batch_norm(edited), OUTPUT_RANGE),
        case.eps,
        edited.stats.var[: len(COLOURS)],
    )


@remembered
def transfer(case: Case, strength: float) -> Transfer:
    """Give the batch's first photo the channel statistics of its second."""
    photo, donor = case.x[:2]
    result = colour_transfer(photo, donor, strength, case.eps)
    trio = np.stack([photo.numpy(), donor.numpy(), result.numpy()])
    pictures, clipped = _pictures(trio, PIXEL_RANGE), _clipped(trio[2], PIXEL_RANGE)
    return Transfer(pictures, clipped, group_stats(trio), _histograms(trio[1], trio[2]))


def _stage(name: str, original: Tensor, edited: Tensor, shown: tuple[float, float]) -> Stage:
    before, now = original.numpy(), edited.numpy()
    mean, var = group_stats((now - before).reshape(len(now), -1), batched=False)
    moved = np.sqrt(var + mean**2)
    histograms = _histograms(before[0], now[0])
    return Stage(name, _pictures(now, shown), _clipped(now, shown), moved, histograms)


def _pictures(x: Array, shown: tuple[float, float]) -> Array:
    """(N, 3, H, W) bytes, with the ends of `shown` as black and white."""
    low, high = shown
    levels = x.clip(low, high)
    levels *= 255 / (high - low)
    levels += 0.5 - 255 * low / (high - low)
    return levels.astype(np.uint8)


def _clipped(x: Array, shown: tuple[float, float]) -> float:
    return float(np.count_nonzero((x < shown[0]) | (x > shown[1])) / x.size)


def _histograms(reference: Array, now: Array) -> Histograms:
    low, high = float(min(reference.min(), now.min())), float(max(reference.max(), now.max()))
    width = (high - low or 1) / (_BINS - 1)  # The extremes sit in the middle of the end bins.

    def counts(channel: Tensor) -> Array:
        shift, scale, offset = np.array([[low], [1 / width], [0.5]])
        return kernel_for(channel).histogram(channel, shift, scale, offset, _BINS)[1:-3]

    return Histograms(
        low + (np.arange(_BINS + 1) - 0.5) * width,
        *(np.array([counts(c) for c in torch.from_numpy(photo)]) for photo in (reference, now)),
    )

"""The style network, run with each picture's own statistics or with those of another."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from instnorm_core.models.style_network import style_network
from instnorm_core.norm.normalization import Stats

Mix = Mapping[str, float]  # The amount of each style, as `style_network` takes it.
Statistics = dict[str, Stats]  # Each norm layer's means and variances, under the layer's name.


class Painting(NamedTuple):
    """A (3, H, W) photo, the output for it in some mix, and the statistics that the norms used."""

    photo: Tensor
    mix: Mix
    pixels: Tensor
    statistics: Statistics


def norm_layers(network: nn.Module) -> dict[str, nn.InstanceNorm2d]:
    """The instance norms of `network` by name, in the order in which they run."""
    modules = network.named_modules()
    return {name: module for name, module in modules if isinstance(module, nn.InstanceNorm2d)}


def painter(mix: Mix, statistics: Statistics | None = None) -> Callable[[Tensor], Painting]:
    """A function that paints a (3, H, W) photo with values from 0 to 1. It isn't thread-safe.

    Args:
        mix: The styles to paint in.
        statistics: What the norm layers use in place of each photo's own statistics.
    """
    network, used = style_network(mix), dict(statistics or {})

    # Batch norm on one sample is instance norm. It also keeps the channels last in memory, which
    # halves the network's time.
    def normalize(name: str, norm: nn.InstanceNorm2d, x: Tensor) -> Tensor:
        if statistics:
            return functional.batch_norm(x, *used[name], norm.weight, norm.bias, eps=norm.eps)
        mean, var = torch.zeros(2, norm.num_features)
        y = functional.batch_norm(x, mean, var, norm.weight, norm.bias, True, 1.0, norm.eps)
        used[name] = Stats(mean, var * (1 - 1 / x[0, 0].numel()))  # torch noted it unbiased.
        return y

    @torch.inference_mode()
    def paint(photo: Tensor) -> Painting:
        pixels = network(photo[None].contiguous(memory_format=torch.channels_last))[0]
        return Painting(photo, mix, pixels, dict(used))

    for name, norm in norm_layers(network).items():
        norm.forward = partial(normalize, name, norm)  # type: ignore[method-assign]
    return paint

"""Outputs with known faults, each computed the way its namesake does, for a demo with no files."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from instnorm_core.data.files import Loaded
from instnorm_core.norm.case import Case

_AXES = (2, 3)


class Example(NamedTuple):
    story: str
    output: Callable[[Tensor], Tensor]
    scale: float = 1.0
    offset: float = 0.0
    samples: int = 3


def _textbook(x: Tensor, eps: float = 1e-5) -> Tensor:
    centred = x - x.mean(_AXES, keepdim=True)
    return centred / (centred.square().mean(_AXES, keepdim=True) + eps).sqrt()


def _keras_contrib(x: Tensor) -> Tensor:
    std, mean = torch.std_mean(x, (1, 2, 3), correction=0, keepdim=True)
    return (x - mean) / (std + 1e-3)


def _adain(x: Tensor) -> Tensor:
    return (x - x.mean(_AXES, keepdim=True)) / (x.var(_AXES, keepdim=True) + 1e-5).sqrt()


def _one_pass(x: Tensor) -> Tensor:
    mean = x.mean(_AXES, keepdim=True)
    var = (x.square().mean(_AXES, keepdim=True) - mean.square()).clamp(min=0)
    return (x - mean) * (var + 1e-5).rsqrt()


def _tracked(x: Tensor) -> Tensor:
    ramp = torch.linspace(0.2, 0.8, x.shape[1])
    return F.instance_norm(x, ramp - 0.5, ramp, use_input_stats=False)


def _tiled(x: Tensor) -> Tensor:
    rows = (torch.cat([_textbook(tile) for tile in row.chunk(2, 3)], 3) for row in x.chunk(2, 2))
    return torch.cat(list(rows), 2)


def _padded(x: Tensor) -> Tensor:
    return _textbook(F.pad(x, (0, 4)))[..., :-4]


def _short_launch(x: Tensor) -> Tensor:
    y = _textbook(x)
    y.flatten(2)[:, 2:, 48:] = 0
    return y


def _shuffled(x: Tensor) -> Tensor:
    order = np.random.default_rng(0).permutation(x.numel())
    return _textbook(x).flatten()[order].view(x.shape)


EXAMPLES = {
    "Keras port": Example(
        "A layer ported to Keras, with Keras's defaults.",
        lambda x: _textbook(x, 1e-3).movedim(1, -1),
        scale=0.2,
    ),
    "keras-contrib": Example("keras-contrib's layer, with its defaults.", _keras_contrib),
    "AdaIN": Example("A style-transfer port that calls x.var().", _adain),
    "GroupNorm": Example("A GroupNorm layer in its place.", lambda x: F.group_norm(x, 3)),
    "eval mode": Example("A tracking layer, exported in eval mode.", _tracked),
    "one sample": Example("The same tracking layer, on a batch of one.", _tracked, samples=1),
    "one-pass variance": Example("Flax's fast variance, far from 0.", _one_pass, offset=150),
    "large offset": Example("torch itself, very far from 0.", F.instance_norm, offset=10_000),
    "bfloat16": Example(
        "A layer that ran in bfloat16 and returned float32.",
        lambda x: _textbook(x.bfloat16()).float(),
    ),
    "float16 overflow": Example(
        "A layer that squares in float16.",
        lambda x: _textbook(x.half()).float(),
        scale=120,
    ),
    "tiles": Example("An image that was processed in four tiles.", _tiled),
    "padded batch": Example("A clip that was padded to the batch's length.", _padded, samples=1),
    "short launch": Example("A kernel that launches too few blocks.", _short_launch),
    "ignored strides": Example(
        "A kernel that got a channels-last tensor and ignored its strides.",
        lambda x: _textbook(x.movedim(1, -1).reshape(x.shape)),
    ),
    "in-place ReLU": Example("An output that was saved by a hook.", lambda x: _textbook(x).relu_()),
    "8 bits": Example("A quantized model.", lambda x: (_textbook(x) / 0.03).round() * 0.03),
    "shuffled": Example("The right values in the wrong order.", _shuffled),
    "correct": Example("torch's own output.", F.instance_norm),
}


@lru_cache(maxsize=len(EXAMPLES))
def example(name: str) -> tuple[Case, Loaded]:
    """What was intended, and the output that came."""
    _, output, scale, offset, samples = EXAMPLES[name]
    rng = np.random.default_rng(1)
    groups = (samples, 6, 1, 1)
    noise = rng.standard_normal((samples, 6, 8, 8)) + rng.uniform(-1, 1, groups)
    x = torch.from_numpy(noise * scale * 10 ** rng.uniform(-0.8, 0.3, groups) + offset).float()
    return Case.of(x), Loaded(name, output(x))

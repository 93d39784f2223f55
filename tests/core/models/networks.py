"""Small models for the tests of captures and comparisons."""

import warnings

import torch
from torch import nn

from instnorm_core.norm.case import Case
from tests.support import normal


class Model(nn.Module):
    """A forward function, and the modules that it uses."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.run = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def tracked(dims=2, channels=3, **options):
    kind = getattr(nn, f"InstanceNorm{dims}d")
    norm = kind(channels, affine=True, track_running_stats=True, **options)
    for seed, name in enumerate(["weight", "bias", "running_mean", "running_var"]):
        getattr(norm, name).data.copy_(normal(channels, seed=seed).abs() + 0.5)
    return norm


def names(captured):
    return [call.name for call in captured.calls]


def replayed(call):
    return Case(call.input, call.layer).y


def grouped(groups, channels, **options):
    norm = nn.GroupNorm(groups, channels, **options)
    norm.weight.data, norm.bias.data = normal(channels).abs() + 0.5, normal(channels, seed=1)
    return norm


class ByHand(nn.Module):
    def __init__(self, channels, axes=(2, 3), correction=0):
        super().__init__()
        self.axes, self.correction, self.epsilon = axes, correction, 1e-3
        shape = (channels, 1, 1) if axes == (2, 3) else (channels,)
        self.gamma = nn.Parameter(normal(*shape).abs() + 0.5)
        self.beta = nn.Parameter(normal(*shape, seed=1))

    def forward(self, x):
        var = x.var(self.axes, correction=self.correction, keepdim=True)
        centred = x - x.mean(self.axes, keepdim=True)
        return centred / (var + self.epsilon).sqrt() * self.gamma + self.beta


def convolutional(*norms, channels=4):
    """A seeded convolution and a ReLU before each norm, so that norm i is named 3 * i + 2."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        stages = [(nn.ReLU(), nn.Conv2d(channels, channels, 3, padding=1), n) for n in norms]
        last = nn.Conv2d(channels, 2, 1)
    return nn.Sequential(*(part for stage in stages for part in stage), last).eval()


def exported(model, inputs, folder, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, path := folder / "model.onnx", dynamo=False, **options)
    return path

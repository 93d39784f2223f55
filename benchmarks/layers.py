"""How often `compare_runs` names the layer with a planted fault.

Each seed makes a random network and a port of it with one fault. The scoring:

- A fault counts if it exceeds rounding: with both networks in float64, it changes the layer's
  output (for a fault before the layer, its input) by more than 1e-4 of that tensor's size.
- A hit is a false result whose `first` is that layer. Anything else is a miss, errors included.
- A false alarm is a false result, or an error, for a port without a fault.

`python -m benchmarks.layers 0 100` runs other seeds. Those below 2,000,000 were used for tuning.
"""

import copy
import itertools
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from benchmarks.timing import heading, row
from instnorm_core import InstNormError, capture, compare_runs

SEEDS = range(2_000_000, 2_000_200)
ABOVE_ROUNDING = 1e-4
ACTIVATIONS = [nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh]
FORMS = ["divide", "rsqrt", "scale first", "flattened", "one pass"]
INSIDE = ["eps", "unbiased", "eps outside", "one γ", "β shifted", "no affine", "pooled", "running"]
BEFORE = ["one filter", "all weights", "padding", "activation", "one bias"]


class ByHand(nn.Module):
    """Instance norm, spelled out in one of the ways that people write it."""

    def __init__(self, channels, form, eps):
        super().__init__()
        self.form, self.eps = form, eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x):
        axes, shape = [*range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
        weight, bias = self.weight.view(shape), self.bias.view(shape)
        mean = x.mean(axes, keepdim=True)
        var = ((x - mean) ** 2).mean(axes, keepdim=True)
        if self.form == "flattened":
            mean = x.flatten(2).mean(2).view(mean.shape)
            var = x.flatten(2).var(2, correction=0).view(mean.shape)
        elif self.form == "one pass":
            var = (x * x).mean(axes, keepdim=True) - mean * mean
        elif self.form == "unbiased":
            var = x.var(axes, keepdim=True)
        elif self.form == "eps outside":
            return (x - mean) / (var.sqrt() + self.eps) * weight + bias
        elif self.form == "rsqrt":
            return (x - mean) * torch.rsqrt(var + self.eps) * weight + bias
        elif self.form == "scale first":
            return weight * (x - mean) / torch.sqrt(var + self.eps) + bias
        return (x - mean) / torch.sqrt(var + self.eps) * weight + bias


class Block(nn.Module):
    def __init__(self, rng, dims, inputs, outputs):
        super().__init__()
        self.activation = rng.choice(ACTIVATIONS)()
        self.conv = getattr(nn, f"Conv{dims}d")(inputs, outputs, 3, padding=1)
        self.conv.weight.data *= 10 ** rng.uniform(-1.5, 0.7)
        eps, instance = rng.choice([1e-5, 1e-5, 1e-6, 1e-3]), getattr(nn, f"InstanceNorm{dims}d")
        self.norm = rng.choice(
            [
                instance(outputs, eps),
                instance(outputs, eps, affine=True),
                nn.GroupNorm(rng.choice([2, 4, outputs]), outputs, eps),
                ByHand(outputs, rng.choice(FORMS), eps),
            ]
        )
        if self.norm.weight is not None and rng.random() < 0.8:
            self.norm.weight.data.normal_(1, 0.3)
            self.norm.bias.data.normal_(0, 0.3)
        self.residual = inputs == outputs and rng.random() < 0.5

    def forward(self, x):
        y = self.norm(self.conv(self.activation(x)))
        return x + y if self.residual else y


def network(rng):
    """A random network, and an input for it."""
    dims = rng.randint(1, 3)
    widths = [3, *(rng.choice([8, 8, 16]) for _ in range(rng.randint(3, 10)))]
    blocks = [Block(rng, dims, *pair) for pair in itertools.pairwise(widths)]
    model = nn.Sequential(*blocks, getattr(nn, f"Conv{dims}d")(widths[-1], 2, 1)).eval()
    sides = [rng.randint(*{1: (50, 2000), 2: (8, 48), 3: (4, 12)}[dims]) for _ in range(dims)]
    return model, torch.randn(rng.randint(1, 3), 3, *sides) + rng.choice([0, 0, 1])


def plant(rng, block, fault, dims):
    conv, norm, channels = block.conv, block.norm, block.conv.out_channels
    size, channel = 10 ** rng.uniform(-3, 0), rng.randrange(channels)
    replacement = None
    if fault == "eps":
        norm.eps = rng.choice([eps for eps in (1e-8, 1e-6, 1e-5, 1e-3, 1e-2) if eps != norm.eps])
    elif fault in ("unbiased", "eps outside"):
        replacement = ByHand(channels, fault, norm.eps)
    elif fault == "pooled":
        replacement = nn.GroupNorm(1, channels, norm.eps)
    elif fault == "running":
        kind = getattr(nn, f"InstanceNorm{dims}d")
        replacement = kind(channels, norm.eps, affine=True, track_running_stats=True).eval()
    elif norm.weight is None and fault in INSIDE:
        block.norm = getattr(nn, f"InstanceNorm{dims}d")(channels, norm.eps, affine=True)
        plant(rng, block, fault, dims)
    elif fault == "one γ":
        norm.weight.data[channel] *= 1 + size
    elif fault == "β shifted":
        norm.bias.data += size
    elif fault == "no affine":
        norm.weight.data.fill_(1), norm.bias.data.zero_()
    elif fault == "one filter":
        conv.weight.data[channel] += size * conv.weight.std() * torch.randn_like(conv.weight[0])
    elif fault == "all weights":
        conv.weight.data *= 1 + size * torch.randn_like(conv.weight)
    elif fault == "one bias":
        conv.bias.data[channel] += size
    elif fault == "padding":
        conv.padding_mode = rng.choice(["reflect", "replicate"])
    else:
        block.activation = rng.choice([k for k in ACTIVATIONS if k is not type(block.activation)])()
    if replacement:
        if norm.weight is not None:
            replacement.weight, replacement.bias = norm.weight, norm.bias
        block.norm = replacement


def effect(model, port, x, index, inside):
    """The fault's relative size in float64, measured without the code under test."""

    def tensor(network):
        network = copy.deepcopy(network).double()
        block = network[index]
        given = block.conv(block.activation(network[:index](x.double())))
        return block.norm(given) if inside else given

    with torch.no_grad():
        right, wrong = tensor(model), tensor(port)
    return float((wrong - right).norm() / right.norm())


def captured(model, x, kind):
    """A capture of `model` as it is, or of its export. The port's layers get other names."""
    if kind == "ONNX":
        with tempfile.TemporaryDirectory() as folder:
            torch.onnx.export(model, (x,), path := Path(folder, "port.onnx"), dynamo=False)
            return capture(path, x)
    norms = [ByHand] * any(isinstance(module, ByHand) for module in model.modules())
    return capture(model if kind == "expected" else nn.Sequential(model), x, norms=norms)


def compared(expected, port, x, kind):
    try:
        return compare_runs(expected, captured(port, x, kind), progress=lambda *_: None)
    except InstNormError as error:
        print(error)
        return None


def trial(seed, kind):
    """What one seed adds to the tally, for a port in torch or in ONNX."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    model, x = network(rng)
    expected, port = captured(model, x, "expected"), copy.deepcopy(model)
    # An export folds running statistics into the convolution, which leaves no layer to name.
    fault = rng.choice([f for f in INSIDE + BEFORE if (f, kind) != ("running", "ONNX")])
    index, inside = rng.randrange(len(model) - 1), fault in INSIDE
    plant(rng, port[index], fault, x.ndim - 2)
    tally = Counter({"clean": 1, "false alarms": not compared(expected, model, x, kind)})
    if tally["false alarms"]:
        print(f"False alarm: seed {seed}, {kind}")
    if effect(model, port, x, index, inside) > ABOVE_ROUNDING:
        result = compared(expected, port, x, kind)
        hit = result is not None and not result and result.first == f"{index}.norm"
        side = hit and result.where == ("inside" if inside else "before")
        tally.update({"faults": 1, "named": hit, "right side": side})
        if not side:
            print(f"Miss: seed {seed}, {kind}, {fault} at {index}. {result}")
    return tally


def main(seeds=SEEDS):
    warnings.simplefilter("ignore")
    columns = ["faults", "named", "right side", "clean", "false alarms"]
    tallies = {kind: Counter() for kind in ("torch", "ONNX")}
    for kind, tally in tallies.items():
        for seed in seeds:
            tally.update(trial(seed, kind))
    heading(f"Planted faults, seeds {seeds[0]:,} to {seeds[-1]:,}", ["port", *columns])
    for kind, tally in tallies.items():
        row([kind, *(int(tally[column]) for column in columns)])


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])) if sys.argv[1:] else SEEDS)

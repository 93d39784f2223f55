"""Every fix is put in the place of the faulty lines of a small port, which then has to match."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from instnorm_core import diagnose
from instnorm_core.features.diagnose.causes import APPLIED, NAMES
from tests.support import normal, varied

WEIGHT, BIAS = torch.tensor([0.5, 2, 1.5, 0.7]), torch.tensor([1, -1, 0.25, 0.1])
AFFINE, RUNNING = {"weight": WEIGHT, "bias": BIAS}, {"running": (BIAS, WEIGHT)}
X = varied(3, 4, 6, 8)
LAYOUTS = {
    "batched": (lambda x: x, {}, (2, 3), (4, 1, 1)),
    "unbatched": (lambda x: x[0], {"batched": False}, (1, 2), (4, 1, 1)),
    "channels last": (
        lambda x: x.movedim(1, -1).contiguous(),
        {"channels_last": True},
        (1, 2),
        (4,),
    ),
}
STATISTICS = "var, mean = torch.var_mean(x, axes, correction=0, keepdim=True)\n"
NORMALIZE = "y = (x - mean) / torch.sqrt(var + eps)\n"
NORMALIZED = f"{STATISTICS}normalized = (x - mean) / torch.sqrt(var + eps)\n"


def check(cause, port, x, intended=(), **names):
    """Lines of `port` that start with "!" are the fault."""

    def run(lines):
        scope = {"torch": torch, "F": F, "np": np, "math": math, "x": x, "eps": 1e-5, **AFFINE}
        scope |= {"running_mean": BIAS, "running_var": WEIGHT, "axes": (2, 3)} | names
        with torch.no_grad():
            exec("\n".join(lines), scope)
        return diagnose(x, scope["y"], **dict(intended))

    lines = port.splitlines()
    result = run(line.removeprefix("!") for line in lines)
    assert cause in result.causes, result
    first = next(i for i, line in enumerate(lines) if line.startswith("!"))
    lines[first] = result.findings[cause].fix
    fixed = run(line for line in lines if not line.startswith("!"))
    assert fixed, f"{lines[first]}\n{fixed}"


ANY_LAYOUT = [
    ("eps", f"!eps = 1e-3\n{STATISTICS}{NORMALIZE}", {}),
    ("eps_outside_sqrt", f"{STATISTICS}!y = (x - mean) / (var.sqrt() + eps)", {}),
    ("unbiased_variance", f"{STATISTICS}!var = x.var(axes, keepdim=True)\n{NORMALIZE}", {}),
    ("formula", f"{STATISTICS}!y = (x - mean) / (var + eps)", {}),
    ("formula", "!y = x / (x.square().mean(axes, keepdim=True) + eps).sqrt()", {}),
    ("wrong_axes", f"!var, mean = torch.var_mean(x, correction=0)\n{NORMALIZE}", {}),
    ("wrong_axes", f"!{STATISTICS.replace('axes', 'axes[-1]')}{NORMALIZE}", {}),
    ("running_stats", "!y = (x - bias.view(shape)) / weight.view(shape).sqrt()", {}),
    ("running_stats", f"!{STATISTICS}!{NORMALIZE}", RUNNING),
    (
        "running_stats",
        f"{NORMALIZED}!y = normalized * weight.view(shape) + bias.view(shape)",
        RUNNING | AFFINE,
    ),
    ("affine", f"{NORMALIZED}!y = normalized", AFFINE),
    ("affine", f"{NORMALIZED}!y = normalized * (1 + weight.view(shape))", {"weight": WEIGHT}),
    (
        "padding",
        "padded = torch.cat([x, 0 * x], axes[0])\n"
        f"!{STATISTICS.replace('(x,', '(padded,')}{NORMALIZE}",
        {},
    ),
    (
        "tiles",
        "tiles = x.chunk(2, axes[0])\n"
        "statistics = [torch.var_mean(t, axes, correction=0, keepdim=True) for t in tiles]\n"
        "joined = [torch.cat(parts, axes[0]) for parts in zip(*statistics)]\n"
        "!var, mean = (part.repeat_interleave(3, axes[0]) for part in joined)\n" + NORMALIZE,
        {},
    ),
    ("quantized", f"{STATISTICS}{NORMALIZE}!y = (y / 0.03).round() * 0.03", {}),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("cause", "port", "intended"), ANY_LAYOUT, ids=[c[0] for c in ANY_LAYOUT])
def test_fixes_of_the_formula_suit_every_layout(cause, port, intended, layout):
    arrange, options, axes, shape = LAYOUTS[layout]
    check(cause, port, arrange(X), intended | options, axes=axes, shape=shape)


def raw_memory(x):
    """A kernel that ignores strides, and whose output has its input's."""
    y = torch.empty_like(x)
    y.as_strided(x.shape, X.stride()).copy_(F.instance_norm(x.as_strided(x.shape, X.stride())))
    return y


def channels_last_memory(x):
    strides, y = X.to(memory_format=torch.channels_last).stride(), torch.empty_like(x)
    y.as_strided(x.shape, strides).copy_(F.instance_norm(x.as_strided(x.shape, strides)))
    return y


def keras(x):
    return F.instance_norm(x.movedim(-1, 1)).movedim(1, -1)


def tracking():
    norm = nn.InstanceNorm2d(4, track_running_stats=True).eval()
    norm.running_mean, norm.running_var = BIAS + 1e4, WEIGHT
    return norm


def with_parameters(weight, bias):
    norm = nn.InstanceNorm2d(4, affine=True)
    norm.load_state_dict({"weight": weight, "bias": bias})
    return norm


def folded(x):
    var, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    return x * (var + 1e-5).rsqrt() - mean * (var + 1e-5).rsqrt()


class HandWritten(nn.Module):
    def forward(self, x):
        centred = x - x.mean((2, 3), keepdim=True)
        return centred / (centred.square().mean((2, 3), keepdim=True) + 1e-5).sqrt()


PADDED = X * (torch.arange(8) < torch.tensor([8, 5, 3]).view(3, 1, 1, 1))
CALL, NORM = "!y = norm(x)", "y = F.instance_norm(x)\n"
ARRAYS = {name: values.double().numpy() for name, values in AFFINE.items()}
OTHERS = [
    ("channels_last", f"{NORM}y = y.movedim(1, -1)\n!", X, {}, {}),
    ("channels_last", f"{NORM}y = y.movedim(1, -1).numpy()\n!", X, {}, {}),
    ("channels_last", f"{NORM}y = y.movedim(1, -1).reshape(x.shape)\n!", X, {}, {}),
    ("channels_last", CALL, X, {}, {"norm": keras}),
    ("channels_last", CALL, X, {}, {"norm": lambda x: keras(x).movedim(-1, 1)}),
    ("channels_last", CALL, X, {"channels_last": True}, {"norm": F.instance_norm}),
    ("memory_order", f"{NORM}y = y.mT\n!", X, {}, {}),
    ("memory_order", f"{NORM}y = y.mT.reshape(x.shape).numpy()\n!", X, {}, {}),
    ("memory_order", f"{NORM}y = y.reshape(3, 4, 8, 6).mT\n!", X, {}, {}),
    ("memory_order", CALL, X.to(memory_format=torch.channels_last), {}, {"norm": raw_memory}),
    ("memory_order", CALL, X, {}, {"norm": channels_last_memory}),
    (
        "padding",
        "valid = x != 0\nsize = valid.sum(axes, keepdim=True)\n"
        "mean = x.sum(axes, keepdim=True) / size\n"
        f"var = ((x - mean) * valid).square().sum(axes, keepdim=True) / size\n!{NORMALIZE}",
        PADDED,
        {},
        {},
    ),
    ("affine", "!\ny = norm(x)", X, {}, {"norm": with_parameters(WEIGHT, BIAS)}),
    (
        "affine",
        "!\ny = norm(x)",
        X,
        ARRAYS,
        {"norm": with_parameters(WEIGHT.flip(0), -BIAS), **ARRAYS},
    ),
    (
        "affine",
        "!\ny = 2 * norm(x) if norm.weight is None else norm(x)",
        X,
        ARRAYS,
        {"norm": nn.InstanceNorm2d(4), **ARRAYS},
    ),
    (
        "affine",
        f"{NORMALIZED}!y = normalized * weight[0, :, None, None]",
        X,
        {"weight": (per_sample := normal(3, 4))},
        {"weight": per_sample},
    ),
    ("activation", f"{CALL}\nsaved = y\n!torch.relu_(saved)", X, {}, {"norm": F.instance_norm}),
    ("unwritten", "!norm(x)\n!y = x", X, {}, {"norm": F.instance_norm}),
    (
        "unwritten",
        "block_size = 128\n!blocks = x.numel() // block_size\ny = torch.zeros_like(x)\n"
        "y.view(-1)[: blocks * block_size] = F.instance_norm(x).view(-1)[: blocks * block_size]",
        X,
        {},
        {},
    ),
    ("overflow", CALL, (1000 * X).half(), {}, {"norm": HandWritten()}),
    ("overflow", CALL, 1e20 * X, {}, {"norm": HandWritten()}),
    (
        "one_pass_variance",
        "mean = x.double().mean(axes, keepdim=True)\n"
        "!var = x.square().mean(axes, keepdim=True) - mean.float() ** 2\n"
        "y = ((x - mean) / torch.sqrt(var + eps)).float()",
        X + 50,
        {},
        {},
    ),
    ("folded_mean", CALL, X + 30, {}, {"norm": folded}),
    (
        "low_precision",
        "!y = norm(x.half()).float()",
        X,
        AFFINE,
        {"norm": with_parameters(WEIGHT, BIAS)},
    ),
    (
        "low_precision",
        CALL,
        (X + 10).half(),
        {k: v.half() for k, v in AFFINE.items()},
        {"norm": with_parameters(WEIGHT, BIAS).half()},
    ),
    ("low_precision", CALL, X + 3000, {}, {"norm": HandWritten()}),
]


@pytest.mark.parametrize(
    ("cause", "port", "x", "intended", "names"), OTHERS, ids=[c[0] for c in OTHERS]
)
def test_fixes_of_layouts_modules_and_arithmetic(cause, port, x, intended, names):
    check(cause, port, x, intended, **names)


def test_a_folded_mean_with_running_statistics_is_not_fixed_by_centring_x():
    norm = tracking()
    port = "scale = (norm.running_var + eps).rsqrt()[:, None, None]\n"
    port += "!y = x * scale - norm.running_mean[:, None, None] * scale"
    intended = {"running": (norm.running_mean.clone(), WEIGHT)}
    check("folded_mean", port, X + 1e4, intended, norm=norm)


def test_every_cause_has_a_fix_that_is_tested():
    assert {case[0] for case in (*ANY_LAYOUT, *OTHERS)} == set(NAMES)
    assert sorted(NAMES) == sorted(cause.name for cause in APPLIED)

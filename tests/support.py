import numpy as np
import torch

from instnorm_core.norm.reference import reference

LAYOUTS = [
    ((3, 4), False),
    ((2, 3, 4), True),
    ((2, 3, 4), False),
    ((2, 3, 2, 4), True),
    ((3, 2, 2, 4), False),
    ((2, 3, 2, 2, 4), True),
]
NARROW = [torch.float32, torch.float16, torch.bfloat16]


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape)).to(dtype)


def floats(x):
    return x.detach().cpu().double().numpy()


def rounding_units(y, x, *, eps=1e-5, weight=None, bias=None):
    """The largest error of `y`, for batched `x`."""
    exact = reference(floats(x), eps=eps, weight=weight, bias=bias)
    size = np.maximum(1, np.abs(exact))
    for parameter in (weight, bias):
        if parameter is not None:
            size = np.maximum(size, np.abs(floats(parameter)).reshape(-1, *[1] * (x.ndim - 2)))
    return (np.abs(floats(y) - exact) / size).max() / torch.finfo(x.dtype).eps


def varied(*shape, seed=0):
    """Groups with means and spreads of their own."""
    groups = (*shape[:2], *[1] * (len(shape) - 2))
    spread = 0.3 * normal(*groups, seed=seed + 1).mul(0.7).exp()
    return (normal(*shape, seed=seed) + normal(*groups, seed=seed + 2)) * spread

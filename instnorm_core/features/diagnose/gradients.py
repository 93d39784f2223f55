"""Checking the gradients of another implementation against their closed form."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.formats import as_floats
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case
from instnorm_core.wording import number

_UNITS = 4  # Roundings of the largest term, in a backward pass that is correct.
# Whether each of the two terms that come from the statistics is there.
_DETACHED = {"the mean": (0, 1), "the variance": (1, 0), "the mean and the variance": (0, 0)}


def cotangent(case: Case) -> Tensor:
    """A gradient for y with a mean and a part along x, so that every term of x's matters."""
    noise = np.random.default_rng(0).standard_normal(case.layout.shape)
    standard = _standardized(case)[0].reshape(noise.shape)
    return torch.from_numpy((noise + 1 + standard) / 8).to(case.x)


@np.errstate(all="ignore")
def gradient_fault(case: Case, upstream: Tensor, gradients: Sequence[Tensor | None]) -> str:
    """What is wrong with the gradients of x and, if given, γ and β. All are channels-first."""
    standard, rstd = _standardized(case)
    g, weight = as_floats(upstream).reshape(standard.shape), case.weight[:, None]

    def of_x(through_mean: int = 1, through_var: int = 1) -> np.ndarray:
        from_var = standard * (g * standard).mean(2, keepdims=True)
        centred = g - through_mean * g.mean(2, keepdims=True) - through_var * from_var
        return weight * rstd * centred  # type: ignore[no-any-return]

    dtype, size = case.x.dtype, case.layout.group_size
    offset = abs(case.stats.mean).reshape(rstd.shape) * rstd
    sums = min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps) * size**0.5
    share = (_UNITS * torch.finfo(dtype).eps + sums) * (1 + offset / 2) + TOLERANCES[dtype][1]
    largest = abs(g).max(2, keepdims=True)
    expected = {
        "x": (of_x(), share * abs(weight) * rstd * largest + torch.finfo(dtype).tiny),
        "weight": ((g * standard).sum((0, 2)), (share * abs(g) * (1 + abs(standard))).sum((0, 2))),
        "bias": (g.sum((0, 2)), (share * abs(g)).sum((0, 2))),
    }
    for (name, (right, allowed)), gradient in zip(expected.items(), gradients, strict=False):
        if gradient is None:
            return f"y has a gradient, but none reaches {name}. Don't detach it."
        got = as_floats(gradient).reshape(right.shape)
        if (abs(got - right) <= allowed).all():
            continue
        error, scale = number(abs(got - right).max(), 2), number(abs(right).max(), 2)
        fault = f"The gradient of {name} is off by up to {error}, where its values reach {scale}."
        for what, terms in _DETACHED.items() if name == "x" else ():
            if (abs(got - of_x(*terms)) <= allowed).all():
                return f"{fault} It treats {what} as constant. Don't detach the statistics."
        return fault
    return ""


def _standardized(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """(x - mean) · rstd as (N, C, values), and rstd."""
    groups = case.layout.samples, case.layout.channels
    mean, var = (part.reshape(*groups, 1) for part in case.stats)
    rstd = 1 / np.sqrt(var + case.eps)
    return (as_floats(case.x).reshape(*groups, -1) - mean) * rstd, rstd

"""The classic check: a plain loop over the groups, against torch, in all six layouts."""

import inspect
from dataclasses import dataclass

import numpy as np

from instnorm_core.data.generated import generate
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import Layout, layout_of

WORKED_LAYOUTS = (
    layout_of((3, 4), False),
    layout_of((2, 3, 4), True),
    layout_of((2, 3, 4), False),
    layout_of((2, 3, 2, 4), True),
    layout_of((3, 2, 2, 4), False),
    layout_of((2, 3, 2, 2, 4), True),
)


def unbatched_loop(x: Array, eps: float) -> tuple[Array, Array, Array]:
    C = x.shape[0]
    y, mean, var = np.empty_like(x), np.empty(C), np.empty(C)
    for c in range(C):
        mean[c] = x[c].mean()
        var[c] = ((x[c] - mean[c]) ** 2).mean()
        y[c] = (x[c] - mean[c]) / np.sqrt(var[c] + eps)
    return y, mean, var


def batched_loop(x: Array, eps: float) -> tuple[Array, Array, Array]:
    N, C = x.shape[:2]
    y, mean, var = np.empty_like(x), np.empty((N, C)), np.empty((N, C))
    for n in range(N):
        for c in range(C):
            mean[n, c] = x[n, c].mean()
            var[n, c] = ((x[n, c] - mean[n, c]) ** 2).mean()
            y[n, c] = (x[n, c] - mean[n, c]) / np.sqrt(var[n, c] + eps)
    return y, mean, var


@dataclass(frozen=True)
class HandCheck:
    """One layout, worked by the loop and by torch."""

    layout: Layout
    x: Array
    mean: Array
    var: Array
    by_loop: Array
    by_torch: Array
    gap: float
    gap_without_eps: float

    @property
    def code(self) -> str:
        return inspect.getsource(batched_loop if self.layout.batched else unbatched_loop)


def hand_check(layout: Layout, seed: int, eps: float) -> HandCheck:
    case = Case.of(generate("standard normal", layout, seed), batched=layout.batched, eps=eps)
    x, by_torch = case.x.numpy(), case.torch_y.numpy()
    loop = batched_loop if layout.batched else unbatched_loop
    y, mean, var = loop(x, eps)
    gap, gap_without_eps = (float(abs(output - by_torch).max()) for output in (y, loop(x, 0)[0]))
    return HandCheck(layout, x, mean, var, y, by_torch, gap, gap_without_eps)


def gap_to_batch_of_one(check: HandCheck, eps: float) -> float:
    """How far torch's output for unbatched input is from its output for the same input at N = 1."""
    return float(abs(Case.of(check.x[None], eps=eps).torch_y.numpy()[0] - check.by_torch).max())

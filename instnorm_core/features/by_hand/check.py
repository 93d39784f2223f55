"""The classic check: a plain loop over the groups, against torch, in all six layouts."""

import inspect
from dataclasses import dataclass

import numpy as np

from instnorm_core.data.generated import generate
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import Layout, layout_of

LAYOUTS = (
    layout_of((3, 4), False),
    layout_of((2, 3, 4), True),
    layout_of((2, 3, 4), False),
    layout_of((2, 3, 2, 4), True),
    layout_of((3, 2, 2, 4), False),
    layout_of((2, 3, 2, 2, 4), True),
)
KIND = "standard normal"
_SCRIPT = """\
import numpy as np
import torch

Array = np.ndarray


{source}

x = np.float32({values})
y, mean, var = {loop}(x, eps={eps})
expected = {module}(torch.from_numpy(x)).numpy()
print("largest difference:", abs(y - expected).max())
"""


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
    """One layout, normalized by the loop and by torch. The errors are their largest difference."""

    layout: Layout
    eps: float
    x: Array
    mean: Array
    var: Array
    by_loop: Array
    by_torch: Array
    error: float
    error_without_eps: float

    @property
    def code(self) -> str:
        """A whole script: the loop, this input, and the comparison with torch."""
        layout = self.layout
        loop = batched_loop if layout.batched else unbatched_loop
        # The shortest digits that give each float32 back exactly.
        values = np.array2string(
            self.x, separator=", ", prefix="x = np.float32(", floatmode="unique"
        )
        return _SCRIPT.format(
            source=inspect.getsource(loop),
            values=values,
            loop=loop.__name__,
            module=f"torch.nn.{layout.torch_class}({layout.channels}, eps={self.eps})",
            eps=self.eps,
        )


def hand_check(layout: Layout, seed: int, eps: float) -> HandCheck:
    """Run the loop and torch, with `eps`, on the tensor that `seed` generates in `layout`."""
    case = Case.of(generate(KIND, layout, seed), batched=layout.batched, eps=eps)
    x, by_torch = case.x.numpy(), case.torch_y.numpy()
    loop = batched_loop if layout.batched else unbatched_loop
    y, mean, var = loop(x, eps)
    errors = (float(abs(output - by_torch).max()) for output in (y, loop(x, 0)[0]))
    return HandCheck(layout, eps, x, mean, var, y, by_torch, *errors)


def change_as_batch_of_one(check: HandCheck) -> float:
    """How far torch's output for unbatched input is from its output for the same input at N = 1."""
    batched = Case.of(check.x[None], eps=check.eps).torch_y.numpy()
    return float(abs(batched[0] - check.by_torch).max())

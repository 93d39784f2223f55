"""What float16 does to a layer, measured by running it in each of the usual ways."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.norm.case import Case


def _by_mean(x: Tensor, d: Tensor) -> Tensor:
    return (d * d).mean(1, keepdim=True)


def _by_sum(x: Tensor, d: Tensor) -> Tensor:
    return (d * d).sum(1, keepdim=True) / x.shape[1]


def _in_one_pass(x: Tensor, d: Tensor) -> Tensor:
    return (x * x).mean(1, keepdim=True) - x.mean(1, keepdim=True) ** 2


# The hand-written variances, of x and d = x - mean.
_VARIANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean(d²)": _by_mean,
    "sum(d²)/n": _by_sum,
    "mean(x²) − μ²": _in_one_pass,
}
TORCH_KERNEL = "torch's kernel"
FORMS = (TORCH_KERNEL, *_VARIANCES)
# In standard deviations. Rounding the output alone reaches this only 200 of them from the mean.
FAILING_ERROR = 0.1


def float16_errors(case: Case) -> Array:
    """Each form's largest error in each group, before γ and β, as a (forms, groups) array.

    The input is cast to float16, and the errors are against the exact result for the input as it
    was. A group whose exact result isn't finite has an error of 0.
    """
    rows = case.rows(case.x)
    wide = torch.promote_types(rows.dtype, torch.float32)
    mean, var = (torch.tensor(part)[:, None] for part in case.applied)
    scale = (var + case.eps).rsqrt().nan_to_num(nan=np.nan, posinf=0)
    step = max(1, CHUNK_VALUES // rows.shape[1])
    errors = np.empty((len(FORMS), len(rows)))
    for top in range(0, len(rows), step):
        block = slice(top, top + step)
        exact = (rows[block] - mean[block].to(wide)).mul_(scale[block].to(wide))
        running = (mean[block].half(), var[block].half()) if case.running else None
        for form, y in enumerate(_outputs(rows[block].half(), case.eps, running)):
            error = (y - exact).abs_().amax(1).nan_to_num(nan=np.inf, posinf=np.inf)
            errors[form, block] = as_floats(error)
        errors[:, block][:, ~exact.sum(1).isfinite().numpy()] = 0
    return errors


def _outputs(x: Tensor, eps: float, running: tuple[Tensor, Tensor] | None) -> Iterator[Tensor]:
    """Each form's output for a matrix with a row per group."""
    mean, var = (running[0].flatten(), running[1].flatten()) if running else (None, None)
    yield functional.instance_norm(x[None], mean, var, use_input_stats=not running, eps=eps)[0]
    d = x - (running[0] if running else x.mean(1, keepdim=True))
    for variance in _VARIANCES.values():
        yield d / ((running[1] if running else variance(x, d)) + eps).sqrt()

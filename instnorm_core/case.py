"""One tensor with one layer's settings, and what has been computed from them so far."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import RLock
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from instnorm_core.inputs import PerChannel, checked_eps, checked_running, float_tensor, per_channel
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.kernels.strides import contiguous
from instnorm_core.layout import layout_of, require_spread
from instnorm_core.normalization import Stats, instance_norm

P = ParamSpec("P")
Result = TypeVar("Result")

_RESULTS_KEPT = 6


def remembered(
    compute: Callable[Concatenate["Case", P], Result],
) -> Callable[Concatenate["Case", P], Result]:
    """Keep a function's last few results on the case, so that they go when the case goes."""

    @wraps(compute)
    def recall(case: "Case", /, *args: P.args, **kwargs: P.kwargs) -> Result:
        key = args, tuple(kwargs.items())
        with case.lock:
            results = case.results.setdefault(compute, LRUCache(_RESULTS_KEPT))
            if key not in results:
                results[key] = compute(case, *args, **kwargs)
                case.host_bytes += _host_bytes(results[key])
            return results[key]  # type: ignore[no-any-return]

    return recall


def _host_bytes(value: object) -> int:
    return value.nbytes if isinstance(value, Tensor) and value.is_cpu else 0


class Case:
    """What every analysis takes. Per-group results are flat host arrays, in (n, c) order."""

    def __init__(
        self,
        x: Array | Tensor,
        *,
        batched: bool = True,
        eps: float = 1e-5,
        weight: PerChannel = None,
        bias: PerChannel = None,
        running: Stats | None = None,
    ) -> None:
        self.x = contiguous(float_tensor(x).detach())
        self.layout = layout_of(self.x.shape, batched)
        self.running = None
        if running is None:
            require_spread(self.layout)
        else:
            self.running = Stats(*map(as_floats, checked_running(running, self.layout.channels)))
        self.eps = checked_eps(eps)
        self.affine = weight is not None or bias is not None
        self.weight = self._parameter("weight", weight, default=1.0)
        self.bias = self._parameter("bias", bias, default=0.0)
        self.lock = RLock()
        self.forget()

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that give another tensor this case's settings."""
        affine = {"weight": self.weight, "bias": self.bias} if self.affine else {}
        return {"batched": self.layout.batched, "eps": self.eps, "running": self.running, **affine}

    @property
    def parameters(self) -> dict[str, Array]:
        """The per-channel arrays in use, under the names that torch's module has for them."""
        named = {"weight": self.weight, "bias": self.bias} if self.affine else {}
        if self.running:
            named |= {"running_mean": self.running.mean, "running_var": self.running.var}
        return named

    @property
    @remembered
    def y(self) -> Tensor:
        return instance_norm(self.x, **self.options)

    @property
    @remembered
    def torch_y(self) -> Tensor:
        """The output of torch's own module, on the same device."""
        module = getattr(torch.nn, self.layout.torch_class)(
            self.layout.channels,
            eps=self.eps,
            affine=self.affine,
            track_running_stats=bool(self.running),
            device=self.x.device,
            dtype=self.parameter_dtype,
        )
        with torch.no_grad():
            for name, values in self.parameters.items():
                getattr(module, name).copy_(torch.tensor(values, dtype=self.parameter_dtype))
            return module.eval()(self.x)  # type: ignore[no-any-return]

    @property
    def parameter_dtype(self) -> torch.dtype:
        """16-bit input gets float32 parameters, as under mixed precision."""
        return torch.promote_types(self.x.dtype, torch.float32)

    @property
    @remembered
    def stats(self) -> Stats:
        return self._flat_stats(self.x)

    @property
    def applied(self) -> Stats:
        """The statistics that normalize each group: its own, or its channel's running ones."""
        if self.running:
            return Stats(*(np.tile(part, self.layout.samples) for part in self.running))
        return self.stats

    @property
    @remembered
    def output_stats(self) -> Stats:
        return self._flat_stats(self.y)

    def forget(self) -> None:
        """Drop the results. Any that is asked for again is computed again."""
        self.results: dict[Hashable, LRUCache[Hashable, Any]] = {}
        self.host_bytes = _host_bytes(self.x)  # Of the input, and of results that are tensors.

    def rows(self, tensor: Tensor) -> Tensor:
        """`x`, or a tensor of its shape, with a row per group."""
        return tensor.reshape(self.layout.groups, self.layout.group_size)

    def _flat_stats(self, tensor: Tensor) -> Stats:
        return Stats(*map(as_floats, kernel_for(tensor).moments(tensor, self.layout.groups)))

    def _parameter(self, name: str, values: PerChannel, default: float) -> Array:
        checked = per_channel(name, values, self.layout.channels)
        return np.full(self.layout.channels, default) if checked is None else as_floats(checked)

"""One tensor with one layer's settings, and what has been computed from them so far."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import RLock
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.kernels.strides import contiguous
from instnorm_core.norm.inputs import float_tensor
from instnorm_core.norm.layer import Layer, Options
from instnorm_core.norm.layout import layout_of
from instnorm_core.norm.normalization import Stats, instance_norm

P = ParamSpec("P")
Result = TypeVar("Result")

_RESULTS_KEPT = 6  # For each function: enough to go back and forth between a page's views.


def remembered(
    compute: Callable[Concatenate["Case", P], Result],
) -> Callable[Concatenate["Case", P], Result]:
    """Keep a function's last few results on the case, so that they are freed with it."""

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

    def __init__(self, x: Array | Tensor, layer: Layer) -> None:
        self.x = contiguous(float_tensor(x).detach())
        self.layout = layout_of(self.x.shape, layer.batched)
        self.layer = layer = layer.checked(self.layout)
        self.eps, self.running = layer.eps, layer.applied_running
        self.affine = layer.weight is not None or layer.bias is not None
        self.weight: Array = np.ones(self.layout.channels) if layer.weight is None else layer.weight
        self.bias: Array = np.zeros(self.layout.channels) if layer.bias is None else layer.bias
        self.lock = RLock()
        self.forget()

    @classmethod
    def of(cls, x: Array | Tensor, **options: Unpack[Options]) -> "Case":
        return cls(x, Layer(**options))

    @property
    def options(self) -> Options:
        """The keyword arguments that give another tensor this case's settings."""
        layer = self.layer
        affine = Options(weight=layer.weight, bias=layer.bias)
        return affine | Options(batched=layer.batched, eps=layer.eps, running=self.running)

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

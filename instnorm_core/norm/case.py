"""One tensor with one layer's settings, and what has been computed from them so far."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import RLock
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.kernels.strides import contiguous
from instnorm_core.norm.inputs import read_input
from instnorm_core.norm.layer import Layer, Options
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
    """What every analysis takes. Per-group results are flat host arrays, in (n, c) order.

    `x`, `y` and `layout` always have the channels first; `channels_last` says how x was given.
    `weight` and `bias` are both (C,) or both (N, C). `group_weight` and `group_bias` hide that
    difference.
    """

    def __init__(self, x: Array | Tensor, layer: Layer, channels_last: bool = False) -> None:
        x, self.layout, traced = read_input(x, layer.batched, channels_last)
        if traced:
            raise InstNormError(
                "An analysis needs values, but this is a meta or fake tensor, or is being traced. "
                "Call it outside the tracer, on a real tensor."
            )
        self.x = contiguous(x.detach())
        self.channels_last = channels_last
        self.layer = layer = layer.checked(self.layout)
        self.eps, self.running = layer.eps, layer.applied_running
        self.affine = layer.weight is not None or layer.bias is not None
        weight = np.ones(self.layout.channels) if layer.weight is None else layer.weight
        bias = np.zeros(self.layout.channels) if layer.bias is None else layer.bias
        self.weight: Array = weight * np.ones_like(bias)
        self.bias: Array = bias * np.ones_like(weight)
        self.per_sample = self.weight.ndim == 2
        self.lock = RLock()
        self.forget()

    @classmethod
    def of(cls, x: Array | Tensor, **options: Unpack[Options]) -> "Case":
        """The case that `instance_norm(x, **options)` computes."""
        settings: dict[str, Any] = dict(options)
        channels_last = settings.pop("channels_last", False)
        return cls(x, Layer(**settings), channels_last)

    @property
    def options(self) -> Options:
        """The keyword arguments that give a channels-first tensor this case's settings."""
        layer = self.layer
        affine = Options(weight=layer.weight, bias=layer.bias)
        return affine | Options(batched=layer.batched, eps=layer.eps, running=self.running)

    @property
    def parameters(self) -> dict[str, Array]:
        """The arrays in use, under the names that torch's module has for them."""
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
        """The output of torch's own module, on the same device.

        A module has no γ and β for each sample. Where the case does, the batch is viewed as one
        sample of N × C channels, which is the usual way to write AdaIN.
        """
        x, parameters = self.x, self.parameters
        if self.per_sample:
            x = x.flatten(0, 1)[None]
            parameters = {name: self._per_group(values) for name, values in parameters.items()}
        module = getattr(torch.nn, self.layout.torch_class)(
            self.weight.size,
            eps=self.eps,
            affine=self.affine,
            track_running_stats=bool(self.running),
            device=x.device,
            dtype=self.parameter_dtype,
        )
        with torch.no_grad():
            for name, values in parameters.items():
                getattr(module, name).copy_(torch.tensor(values, dtype=self.parameter_dtype))
            return module.eval()(x).reshape(self.layout.shape)  # type: ignore[no-any-return]

    @property
    def parameter_dtype(self) -> torch.dtype:
        """The dtype in which torch's module holds its parameters and buffers."""
        mixed = self.layer.float32_parameters and self.x.itemsize == 2
        return torch.float32 if mixed else self.x.dtype

    @property
    @remembered
    def group_weight(self) -> Array:
        """γ for each group."""
        return self._per_group(self.weight)

    @property
    @remembered
    def group_bias(self) -> Array:
        """β for each group."""
        return self._per_group(self.bias)

    @property
    @remembered
    def stats(self) -> Stats:
        return self._flat_stats(self.x)

    @property
    def applied(self) -> Stats:
        """The statistics that normalize each group: its own, or its channel's running ones."""
        if self.running:
            return Stats(*map(self._per_group, self.running))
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

    def _per_group(self, values: Array) -> Array:
        return np.broadcast_to(values, self.layout.stats_shape).flatten()

    def _flat_stats(self, tensor: Tensor) -> Stats:
        return Stats(*map(as_floats, kernel_for(tensor).moments(tensor, self.layout.groups)))

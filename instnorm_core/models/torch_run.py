"""Recording the norm layers of a torch model during one forward pass."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from instnorm_core.errors import InstNormError
from instnorm_core.models.hand_written import hand_written_call
from instnorm_core.models.isolation import isolated
from instnorm_core.models.run import Call, Run, matches, numbered, require_matches
from instnorm_core.norm.inputs import DTYPES, coarsest
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.layout import SPATIAL_AXES
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import listed

NormChoice = type[nn.Module] | str  # An entry of `norms`.

_RECORDED = (_InstanceNorm, nn.GroupNorm)
# A module looks like a norm if its class has such a name, or if it calls one of these functions.
_NORM_CLASS = re.compile(r"(norm|normalize|normalization|adain|revin)(\dd)?$", re.IGNORECASE)
_OTHER_NORMS = {"batch_norm", "layer_norm", "rms_norm", "local_response_norm"}
_NORM_STEPS = {"var", "std", "var_mean", "std_mean", "sqrt", "rsqrt"}


def run_torch(
    model: nn.Module,
    inputs: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    layers: Sequence[str],
    norms: Sequence[NormChoice],
) -> Run:
    """Run `model` once and record it. The arguments are those of `capture`."""
    for name, module in model.named_modules():
        if "aten::instance_norm" in str(getattr(module, "inlined_graph", "")):
            raise InstNormError(
                f"Layers can be recorded only while they run in Python, but {name or 'the model'} "
                "is TorchScript. Pass the model from before torch.jit.script or torch.jit.trace."
            )
    recorder = _Recorder(layers, norms)
    with isolated(model), torch.no_grad():
        recorder.follow(model)
        with recorder:
            result = model(*inputs, **kwargs)
        outputs = tuple(map(_copy, _float_tensors(result)))
    if unused := [norm for norm in norms if norm not in recorder.norms_used]:
        raise InstNormError(
            f"Each entry of norms must be the class or the name of a module that ran, but "
            f"{getattr(unused[0], '__name__', unused[0])} isn't. Check model.named_modules()."
        )
    require_matches(layers, list(recorder.seen))
    if recorder.calls and recorder.missed:
        missed = listed(list(recorder.missed))
        warnings.warn(f"Nothing was recorded of {missed}. See left_out for why.", stacklevel=3)
    return Run(numbered(recorder.calls), outputs, recorder.left_out, coarsest(*recorder.formats))


@dataclass
class _Active:
    """A module that is running now."""

    name: str
    module: nn.Module
    shapes: list[torch.Size]  # Of its tensor arguments.
    hand_written: bool = False  # Whether `norms` names it.
    input: Tensor | None = None  # A copy, if it is hand-written and wanted.
    holds_norm: bool = False  # Whether a norm inside it was recorded or listed.
    sign: str = ""  # A function that it called, and that norms call.


class _Recorder(TorchFunctionMode):
    """Records F.instance_norm and F.group_norm, under the name of the module that called them.

    Hooks on the module would record the wrong input where a subclass permutes or casts first.
    """

    def __init__(self, layers: Sequence[str], norms: Sequence[NormChoice]) -> None:
        super().__init__()
        self.layers, self.norms = layers, norms
        self.stack: list[_Active] = []
        self.seen: dict[str, None] = {}  # An ordered set of every norm's name.
        self.calls: list[Call] = []
        self.left_out: dict[str, str] = {}
        self.missed: dict[str, None] = {}  # Those left out that a user would expect to get.
        self.norms_used: set[NormChoice] = set()
        self.formats = {torch.float64}

    def follow(self, model: nn.Module) -> None:
        """Hook every module, so that the stack says which ones are running."""
        self.stack.append(_Active(type(model).__name__, nn.Identity(), []))
        for path, module in model.named_modules():
            # torch.compile keeps the model that it wraps under _orig_mod.
            parts = [part for part in path.split(".") if part != "_orig_mod"]
            name = ".".join(parts) or type(module).__name__
            if isinstance(module, torch.jit.ScriptModule):
                if module.original_name == "GroupNorm":
                    self._leave_out(name, "It is TorchScript.")
            elif "parametrizations" not in parts:  # Those normalize weights, not activations.
                module.register_forward_pre_hook(partial(self._enter, name), with_kwargs=True)
                # It goes first, since the model's own hooks may change the output in place.
                module.register_forward_hook(self._leave, always_call=True, prepend=True)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (functional.instance_norm, functional.group_norm):
            result = self._run_norm(func, args, kwargs or {})
        else:
            result = func(*args, **kwargs or {})
        if (called := getattr(func, "__name__", "")) in _OTHER_NORMS | _NORM_STEPS:
            self.stack[-1].sign = called
        if isinstance(result, Tensor) and result.dtype in DTYPES.values():
            # cuDNN's convolutions round float32 to TF32 by default.
            tf32 = result.is_cuda and result.dtype == torch.float32 and _allows_tf32()
            self.formats.add(torch.float16 if tf32 else result.dtype)
        return result

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = _float_tensors((args, kwargs))
        active = _Active(name, module, [x.shape for x in given])
        naming = {
            norm
            for norm in self.norms
            if (matches(name, [norm]) if isinstance(norm, str) else isinstance(module, norm))
        }
        self.norms_used |= naming
        active.hand_written = bool(naming) and not self._in_hand_written()
        if active.hand_written and given and matches(name, self.layers):
            active.input = _copy(given[0])
        self.stack.append(active)

    def _leave(self, module: nn.Module, _: Any, result: Any) -> None:
        if self.stack[-1].module is not module:  # It wasn't pushed if an earlier hook raised.
            return
        active, outputs = self.stack.pop(), _float_tensors(result)
        name, kind = active.name, type(module).__name__
        if active.hand_written and active.input is not None and outputs:
            x, y = active.input, _copy(outputs[0])
            self._add(name, lambda: hand_written_call(name, module, x, y))
        elif active.hand_written:
            self._leave_out(
                name, "It didn't both take and return a floating-point tensor.", expected=True
            )
        elif self._in_hand_written():
            pass
        elif active.sign in _OTHER_NORMS:
            self._leave_out(name, f"It calls {active.sign}, which is another kind of norm.")
        elif active.sign or (_looks_like_norm(module) and not active.holds_norm):
            sign = f"calls {active.sign}" if active.sign else "is named like a norm"
            reason = f"It {sign}. To record it, pass norms=[{kind}]."
            self._leave_out(name, reason, expected=isinstance(module, _RECORDED))
        self.stack[-1].holds_norm |= active.holds_norm

    def _in_hand_written(self) -> bool:
        """Whether a module of `norms` is running. It stands for everything inside it."""
        return any(active.hand_written for active in self.stack)

    def _run_norm(self, func: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        if self._in_hand_written():
            return func(*args, **kwargs)
        arguments = signature(func).bind(*args, **kwargs)
        arguments.apply_defaults()
        given, active = arguments.arguments, self.stack[-1]
        name = active.name
        if not isinstance(active.module, _RECORDED):
            name += f".{func.__name__}()"
        if given["input"].is_meta:
            raise InstNormError(
                f"A capture needs values, but the input of {name} is on the meta device. "
                "Put the model and its input on the CPU or a GPU."
            )
        layer = _settings(given, active.module)  # Before the call updates running statistics.
        y = func(*args, **kwargs)
        self._add(name, lambda: _call(name, active, given, layer, y))
        return y

    def _add(self, name: str, make: Callable[[], Call]) -> None:
        """Record a call, unless `layers` doesn't pick it or no capture could hold it."""
        self.seen[name], self.stack[-1].holds_norm = None, True
        if matches(name, self.layers):
            try:
                self.calls.append(make().checked())
            except InstNormError as error:
                self._leave_out(name, str(error), expected=True)

    def _leave_out(self, name: str, reason: str, *, expected: bool = False) -> None:
        self.seen[name], self.stack[-1].holds_norm = None, True
        if matches(name, self.layers):
            self.left_out[name] = reason
            self.missed |= {name: None} if expected else {}


def _settings(given: dict[str, Any], module: nn.Module) -> Layer:
    """The settings among the arguments of F.instance_norm or F.group_norm."""
    weight, bias, mean, var = (
        None if given.get(key) is None else _copy(given[key])
        for key in ("weight", "bias", "running_mean", "running_var")
    )
    own_stats = bool(given.get("use_input_stats", True))
    training = own_stats and module.training
    # A Layer in eval mode applies its running statistics, so leave out any that went unused.
    running = None if mean is None or (own_stats and not training) else Stats(mean, var)
    return Layer(True, float(given["eps"]), weight, bias, running, training)


def _call(name: str, active: _Active, given: dict[str, Any], layer: Layer, y: Tensor) -> Call:
    x, module = given["input"], active.module
    if x.ndim - 2 not in SPATIAL_AXES:  # Both functions take other ranks too.
        x = x.reshape(*x.shape[:2], x.shape[2:].numel())
    elif (
        isinstance(module, _InstanceNorm)
        and x.ndim == module._get_no_batch_dim() + 1
        and len(x) == 1
        and x.shape[1:] in active.shapes
    ):
        x, layer = x[0], replace(layer, batched=False)  # The module added that batch axis itself.
    return Call(name, _copy(x), layer, _copy(y).view(x.shape), given.get("num_groups"))


def _looks_like_norm(module: nn.Module) -> bool:
    return any(_NORM_CLASS.search(kind.__name__) for kind in type(module).__mro__)


def _allows_tf32() -> bool:
    backends: Any = torch.backends
    return "tf32" in (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)


def _float_tensors(values: Any) -> list[Tensor]:
    """The dense floating-point tensors in any nest of tuples, lists and dictionaries."""
    return [
        x
        for x in tree_leaves(values)
        if isinstance(x, Tensor) and x.dtype in DTYPES.values() and x.layout == torch.strided
        if not (x.is_nested or x.is_meta) and x.numel()
    ]


def _copy(x: Tensor) -> Tensor:
    """A plain copy in main memory, which no later step can change."""
    x = x.detach().as_subclass(Tensor)
    return x.to("cpu", copy=True, memory_format=torch.contiguous_format)

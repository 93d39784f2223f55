"""Recording what a model's InstanceNorm layers are given in one forward pass."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.overrides import TorchFunctionMode

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import as_floats
from instnorm_core.models.capture_file import Call, Capture
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import listed

# Where a module keeps its parameters, buffers, children and hooks.
_REGISTRIES = {key for key, value in vars(nn.Module()).items() if isinstance(value, dict | set)}


def capture(
    model: nn.Module,
    example_input: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    layers: str | Iterable[str] | None = None,
) -> Capture:
    """Run `model` once, in the mode it is in, and record every InstanceNorm call.

    The model and torch's random state are left as they were.

    Args:
        model: The module to run, on any device.
        example_input: The model's input. As in torch.export, a tuple is several inputs.
        kwargs: The model's keyword inputs.
        layers: The layers to record, each by its name, a parent module's name, or a pattern
            such as "encoder.*.norm1". The default is all of them.
    """
    _require_python_model(model)
    layers = "*" if layers is None else layers
    patterns = (
        [layers] if isinstance(layers, str) or not isinstance(layers, Iterable) else [*layers]
    )
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise InstNormError(
            f"layers takes one or more names, but got {repr(patterns)[:80]}. "
            "Use names from model.named_modules(), or leave it out to capture every layer."
        )
    inputs = example_input if type(example_input) is tuple else (example_input,)
    recorder = _Recorder(patterns)
    with _isolated(model), torch.no_grad():
        recorder.follow(model)
        with recorder:
            model(*inputs, **kwargs or {})
    return recorder.result()


class _Active(NamedTuple):
    """A module that is running now, and the shapes of its tensor arguments."""

    name: str
    module: nn.Module
    shapes: list[torch.Size]


class _Recorder(TorchFunctionMode):
    """Records the arguments of F.instance_norm, and names them after the module that called it.

    Hooks on the module would record the wrong input where a subclass permutes or casts first.
    """

    def __init__(self, patterns: list[str]) -> None:
        super().__init__()
        self.patterns = patterns
        self.stack: list[_Active] = []
        self.ran: dict[str, None] = {}  # An ordered set.
        self.calls: list[Call] = []

    def follow(self, model: nn.Module) -> None:
        def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
            given = *args, *kwargs.values()
            shapes = [x.shape for x in given if isinstance(x, Tensor) and not x.is_nested]
            self.stack.append(_Active(name, module, shapes))
            if isinstance(module, _InstanceNorm):
                self.ran[name] = None

        def leave(module: nn.Module, *_: Any) -> None:
            if self.stack[-1].module is module:  # It wasn't pushed if an earlier hook raised.
                self.stack.pop()

        self.stack.append(_Active(type(model).__name__, nn.Identity(), []))
        for path, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                # torch.compile keeps the model that it wraps under _orig_mod.
                name = ".".join(part for part in path.split(".") if part != "_orig_mod")
                hook = partial(enter, name or type(module).__name__)
                module.register_forward_pre_hook(hook, with_kwargs=True)
                module.register_forward_hook(leave, always_call=True)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.instance_norm:
            arguments = signature(func).bind(*args, **kwargs or {})
            arguments.apply_defaults()
            self._record(arguments.arguments)
        return func(*args, **kwargs or {})

    def _record(self, given: dict[str, Any]) -> None:
        name, module, shapes = self.stack[-1]
        x, batched = given["input"], True
        if not isinstance(module, _InstanceNorm):
            name += ".instance_norm()"
        elif len(x) == 1 and x.shape[1:] in shapes and x.ndim == module._get_no_batch_dim() + 1:
            x, batched = x[0], False  # The module added that batch axis itself.
        self.ran[name] = None
        if not (self._wanted(name) and x.numel()):
            return
        if x.is_meta:
            raise InstNormError(
                f"A capture needs values, but the input of {name} is on the meta device. "
                "Put the model and its input on the CPU or a GPU."
            )
        weight, bias, mean, var = (
            None if given[key] is None else as_floats(given[key]).copy()
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        own_stats = bool(given["use_input_stats"])
        training = own_stats and module.training
        # A Layer in eval mode applies its running statistics, so leave out any that went unused.
        unused = mean is None or (own_stats and not training)
        running = None if unused else Stats(mean, var)
        layer = Layer(batched, float(given["eps"]), weight, bias, running, training)
        x = x.detach().as_subclass(Tensor)
        x = x.to("cpu", copy=True, memory_format=torch.contiguous_format)
        self.calls.append(Call(name, x, layer))

    def _wanted(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.patterns)

    def result(self) -> Capture:
        if not self.ran:
            raise InstNormError(
                "A capture needs an InstanceNorm layer, but none ran on this input. GroupNorm and "
                "hand-written norms don't count, and an exported graph has no layers: pass the "
                "model that it was exported from."
            )
        for pattern in self.patterns:
            if not any(_matches(name, pattern) for name in self.ran):
                raise InstNormError(
                    f"Each entry of layers must match an InstanceNorm layer that ran, but "
                    f"{pattern!r} matches none. Choose among {listed(list(self.ran))}."
                )
        totals = Counter(call.name for call in self.calls)
        if missed := [name for name in self.ran if self._wanted(name) and name not in totals]:
            message = (
                f"Nothing was recorded of {listed(missed)}. A layer must pass values to "
                "F.instance_norm, which an empty, quantized or hand-written one doesn't."
            )
            if not self.calls:
                raise InstNormError(message)
            warnings.warn(message, stacklevel=3)
        seen = Counter[str]()
        for i, call in enumerate(self.calls):
            seen[call.name] += 1
            if totals[call.name] > 1:
                self.calls[i] = replace(call, name=f"{call.name} (call {seen[call.name]})")
        return Capture(tuple(self.calls))


def _matches(name: str, pattern: str) -> bool:
    """Whether `pattern` is the name of the layer or of a parent, literally or with wildcards."""
    return f"{name}.".startswith(f"{pattern}.") or fnmatchcase(f"{name}.", f"{pattern}.*")


def _require_python_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InstNormError(
            f"capture takes a torch.nn.Module, but got a {type(model).__name__}. "
            "Build the model, load its weights into it, and pass that."
        )
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule) and "aten::instance_norm" in str(
            getattr(module, "inlined_graph", "")
        ):
            raise InstNormError(
                f"Layers can be recorded only while they run in Python, but {name or 'the model'} "
                "is TorchScript. Pass the model from before torch.jit.script or torch.jit.trace."
            )


@contextmanager
def _isolated(model: nn.Module) -> Iterator[None]:
    """Run the model's Python source, then undo every change to the model and to random state."""
    modules, tensors = list(model.modules()), [*model.parameters(), *model.buffers()]
    with ExitStack() as undo:
        if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and the import is slow.
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.enter_context(torch.random.fork_rng([], device_type="cpu"))
        for gpu in {t.device for t in tensors if t.device.type not in ("cpu", "meta")}:
            undo.enter_context(torch.random.fork_rng([gpu], device_type=gpu.type))
        for module in modules:
            if not isinstance(module, torch.jit.ScriptModule):
                state = vars(module)
                for table in state, *(state[key] for key in _REGISTRIES & state.keys()):
                    undo.callback(table.update, table.copy())
                    undo.callback(table.clear)
        for part in (*modules, *tensors):  # Lazy modules and parameters change their class.
            undo.callback(object.__setattr__, part, "__class__", type(part))
        for tensor in tensors:  # The pass works on a copy of the values.
            undo.callback(setattr, tensor, "data", tensor.data)
            if not nn.parameter.is_lazy(tensor):
                with torch.inference_mode(tensor.data.is_inference()):
                    tensor.data = tensor.data.clone()
        yield

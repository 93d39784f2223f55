"""Running a torch model without changing it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

# Where a module keeps its parameters, buffers, children and hooks.
_REGISTRIES = {key for key, value in vars(nn.Module()).items() if isinstance(value, dict | set)}


@contextmanager
def isolated(model: nn.Module) -> Iterator[None]:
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

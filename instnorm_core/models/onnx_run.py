"""Running an ONNX file with ONNX Runtime, and recording its norm layers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError, import_extra
from instnorm_core.kernels.formats import Array
from instnorm_core.models.onnx_graph import BATCH_NORM, Graph, GraphNorm, Node, Shape
from instnorm_core.models.run import Call, Run, matches, numbered, require_matches
from instnorm_core.norm.inputs import coarsest, from_array
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import count, listed

_CPU = "CPUExecutionProvider"
_QUIET = 4  # ONNX Runtime's log level at which it leaves errors to its exceptions.
_SHAPE_SUFFIX = "::instnorm_shape"


def run_onnx(
    path: Path,
    example_input: Any,
    kwargs: Mapping[str, Any],
    layers: Sequence[str],
    norms: Sequence[object],
    providers: Sequence[Any],
) -> Run:
    """Run the file once and record it. The arguments are those of `capture`."""
    if unknown := [norm for norm in norms if norm != BATCH_NORM]:
        raise InstNormError(
            f"For an ONNX file, norms takes only {BATCH_NORM!r}, but got {unknown[0]!r}. "
            "Hand-written norms are found in the graph without it."
        )
    model = _Model(path, example_input, kwargs, providers or [_CPU])
    graph = Graph(model.nodes, list(model.feed), model.probe)
    found, left_out = graph.norms(batch_norms=bool(norms))
    left_out |= model.nested_norms()
    require_matches(layers, [*(norm.name for norm in found), *left_out])
    found = [norm for norm in found if matches(norm.name, layers)]
    left_out = {name: why for name, why in left_out.items() if matches(name, layers)}
    needed = [name for norm in found for name in _tensors(norm)]
    values = model.run([*needed, *model.outputs])
    calls = []
    for norm in found:
        try:
            calls.append(_call(norm, values, graph.computed).checked())
        except InstNormError as error:
            left_out[norm.name] = str(error)
    outputs = (values[name] for name in model.outputs)
    floats = [from_array(y) for y in outputs if isinstance(y, np.ndarray) and y.dtype.char in "efd"]
    return Run(numbered(calls), tuple(floats), left_out, model.precision())


def _tensors(norm: GraphNorm) -> list[str]:
    eps = [norm.eps] if isinstance(norm.eps, str) else []
    return [norm.input, norm.output, *eps, *(name for _, name in norm.affine), *norm.running]


def _call(norm: GraphNorm, values: Mapping[str, Array], computed: set[str]) -> Call:
    x, y = from_array(values[norm.input]), from_array(values[norm.output])
    # str gives the shortest decimal in the tensor's format, which is what the author wrote.
    eps = float(str(values[norm.eps].flat[0])) if isinstance(norm.eps, str) else norm.eps
    call = Call(norm.name, x, Layer(True, eps), y, norm.groups, norm.channels_last)
    samples, channels = call.layout.samples, call.layout.channels
    # A tracking layer's export holds each of its parameters once for every sample.
    running = Stats(*(values[name][:channels] for name in norm.running)) if norm.running else None
    layer = replace(call.layer, running=running)
    weight, bias = np.ones(channels), np.zeros(channels)
    for op, name in norm.affine:
        operand = values[name]
        rows = len(operand) if operand.ndim == x.ndim else 1
        operand = operand.reshape(rows, -1)[:, :channels]
        operand = operand.repeat(channels // operand.shape[1], axis=1)  # If it is one per group.
        # An operand that the model computes from its inputs belongs to its sample, as in AdaIN.
        per_sample = rows > 1 or (name in computed and values[name].ndim == x.ndim)
        operand = np.broadcast_to(operand, (samples, channels)) if per_sample else operand[0]
        if op == "Mul":
            weight, bias = weight * operand, bias * operand
        else:
            bias = bias + operand
    if not norm.affine:
        return call
    mixed = any(values[name].dtype == np.float32 for _, name in norm.affine)
    return replace(call, layer=replace(layer, weight=weight, bias=bias, float32_parameters=mixed))


class _Model:
    """An ONNX file and its inputs. It can return any tensor of its graph."""

    def __init__(
        self, path: Path, example_input: Any, kwargs: Mapping[str, Any], providers: Sequence[Any]
    ) -> None:
        self.onnx, self.runtime = import_extra("onnx"), import_extra("onnxruntime")
        self.path, self.providers = path, providers
        self.provider_names = [p if isinstance(p, str) else p[0] for p in providers]
        with self._explained("can't be read as an ONNX model"):
            # Weights in other files stay there, so a model may pass protobuf's 2 GiB.
            proto = self.onnx.load(path, format="protobuf", load_external_data=False)
            if not proto.graph.node:
                raise ValueError("its graph is empty")
            if proto.functions:
                proto = import_extra("onnx.inliner").inline_local_functions(proto)
        self.proto, graph = proto, proto.graph
        self.outputs = [output.name for output in graph.output]
        self.nodes = [
            Node(
                node.op_type,
                node.name or node.output[0],
                tuple(node.input),
                tuple(node.output),
                {a.name: self.onnx.helper.get_attribute_value(a) for a in node.attribute},
            )
            for node in graph.node
        ]
        self.feed = self._feed(example_input, kwargs)

    def _feed(self, example_input: Any, kwargs: Mapping[str, Any]) -> dict[str, Array]:
        graph = self.proto.graph
        weights = {tensor.name for tensor in graph.initializer}
        names = [given.name for given in graph.input if given.name not in weights]
        if isinstance(example_input, Mapping):
            named = dict(example_input)
        else:
            given = example_input if type(example_input) is tuple else (example_input,)
            named = dict(zip([*names, *map(str, range(len(given)))], given, strict=False))
        named |= kwargs
        if named.keys() - weights != set(names):
            raise InstNormError(
                f"{self.path.name} takes {count(len(names), 'input')} ({', '.join(names)}), but "
                f"got {len(named)} ({', '.join(map(str, named))}). Pass a tuple in that order, or "
                "a dictionary by name."
            )
        with self._explained("can't take these inputs"):
            # A copy, since ONNX Runtime returns an input's own memory when asked for that tensor.
            return {
                name: x.clone().numpy(force=True) if isinstance(x, Tensor) else np.array(x)
                for name, x in named.items()
            }

    def probe(
        self, shaped: list[str], valued: list[str]
    ) -> tuple[dict[str, Shape], dict[str, Array]]:
        """The shapes of the tensors in one list, and the values of those in another."""
        values = self.run(valued, shaped)
        return {name: tuple(values[name + _SHAPE_SUFFIX].tolist()) for name in shaped}, values

    def run(self, names: Sequence[str], shaped: Sequence[str] = ()) -> dict[str, Any]:
        """The tensors with these names. ONNX Runtime returns what a graph lists as its outputs."""
        graph, helper = self.proto.graph, self.onnx.helper
        wanted = list(dict.fromkeys([*names, *(name + _SHAPE_SUFFIX for name in shaped)]))
        graph.node.extend(helper.make_node("Shape", [n], [n + _SHAPE_SUFFIX]) for n in shaped)
        extra = [name for name in wanted if name not in self.outputs]
        graph.output.extend(map(helper.make_empty_tensor_value_info, extra))
        with self._explained("didn't run in ONNX Runtime"):
            session = self._session()
            del graph.node[len(self.nodes) :], graph.output[len(self.outputs) :]
            return dict(zip(wanted, session.run(wanted, self.feed), strict=True))

    def _session(self) -> Any:
        available = self.runtime.get_available_providers()
        if missing := [name for name in self.provider_names if name not in available]:
            raise ValueError(f"it has no {missing[0]}. Choose providers among {listed(available)}")
        options = self.runtime.SessionOptions()
        options.log_severity_level = _QUIET
        options.enable_cpu_mem_arena = False  # Any one output would keep the whole arena alive.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.path.parent)
        )
        session = self.runtime.InferenceSession(
            self.proto.SerializeToString(), options, self.providers, enable_fallback=False
        )
        if failed := [name for name in self.provider_names if name not in session.get_providers()]:
            raise ValueError(f"{failed[0]} failed to start")
        return session

    def nested_norms(self) -> dict[str, str]:
        """Norms inside If, Loop and Scan nodes, whose tensors can't be made outputs."""

        def nested(nodes: Any) -> Iterator[Any]:
            for inner in (a.g.node for node in nodes for a in node.attribute if a.g.node):
                yield from inner
                yield from nested(inner)

        return {
            node.name or node.output[0]: "It is inside a branch or a loop."
            for node in nested(self.proto.graph.node)
            if "Norm" in node.op_type or node.op_type == "Sqrt"
        }

    def precision(self) -> torch.dtype:
        """The coarsest format that the graph holds, or that its providers may compute in."""
        kinds, graph = self.onnx.TensorProto, self.proto.graph
        formats = {
            kinds.FLOAT: torch.float32,
            kinds.FLOAT16: torch.float16,
            kinds.BFLOAT16: torch.bfloat16,
        }
        used = {tensor.data_type for tensor in graph.initializer}
        used |= {given.type.tensor_type.elem_type for given in graph.input}
        used |= {node.attributes["to"] for node in self.nodes if node.op == "Cast"}
        if self.provider_names != [_CPU]:  # Accelerators default to TF32 or float16.
            used.add(kinds.FLOAT16)
        return coarsest(torch.float64, *(formats[kind] for kind in used & formats.keys()))

    @contextmanager
    def _explained(self, problem: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Neither library's errors share a narrower class.
            raise InstNormError(f"{self.path} {problem}: {str(error).strip()[:600]}") from None

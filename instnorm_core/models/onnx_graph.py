"""Finding the norm layers in an ONNX graph.

A norm is one node, or a chain of steps that spells out the formula. Exporters order those steps in
many ways, so a chain isn't matched against patterns. It starts at a square root of a mean of
squares, and ends at the first tensor that combines the input, its mean and that root.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.layout import SPATIAL_AXES

Shape = tuple[int, ...]
# Runs the model, and returns the shapes of the tensors in one list and the values of another's.
Probe = Callable[[list[str], list[str]], tuple[dict[str, Shape], dict[str, Array]]]

BATCH_NORM = "BatchNormalization"
_NORM_OPS = {"InstanceNormalization", "GroupNormalization", BATCH_NORM}
_MEANS = {"ReduceMean", "GlobalAveragePool"}
_VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Cast", "CastLike"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Max", "Clip", "Relu"}
_STEPS = _MEANS | _VIEWS | _ARITHMETIC
_DEFAULT_EPS = 1e-5  # ONNX's, for all three operators.


@dataclass(frozen=True)
class Node:
    """One node of the top-level graph."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def operands(self) -> tuple[str, ...]:
        """The inputs that carry values, unlike a shape or a list of axes."""
        return self.inputs[:1] if self.op in _VIEWS | _MEANS else tuple(filter(None, self.inputs))


@dataclass(frozen=True)
class GraphNorm:
    """One norm layer, by the names of its tensors."""

    name: str
    input: str
    output: str
    eps: float | str
    affine: tuple[tuple[str, str], ...] = ()  # Each is "Mul" or "Add" and its operand, in order.
    running: tuple[str, ...] = ()
    groups: int | None = None
    channels_last: bool = False


class Graph:
    """A graph's nodes in the order in which they can run, and the norms among them."""

    def __init__(self, nodes: list[Node], inputs: list[str], probe: Probe) -> None:
        self.nodes, self._probe = nodes, probe
        self._place = {name: i for i, node in enumerate(nodes) for name in node.outputs}
        self._readers = defaultdict[str, list[int]](list)
        self.computed = set(inputs)  # Tensors whose values depend on the model's inputs.
        for i, node in enumerate(nodes):
            if node.op not in ("Shape", "Size"):
                for name in set(node.operands):
                    self._readers[name].append(i)
                if self.computed.intersection(node.operands):
                    self.computed.update(node.outputs)

    def norms(self, *, batch_norms: bool) -> tuple[list[GraphNorm], dict[str, str]]:
        """The norms in order, and the reason for each look-alike that is left out."""
        found: dict[str, GraphNorm] = {}
        left_out = {}
        for node in self.nodes:
            try:
                if norm := self._norm(node, batch_norms):
                    found.setdefault(norm.output, norm)
            except InstNormError as error:
                left_out[node.name] = str(error)
        return list(found.values()), left_out

    def _norm(self, node: Node, batch_norms: bool) -> GraphNorm | None:
        if node.op == BATCH_NORM and not batch_norms:
            raise InstNormError(
                "It is a batch norm. If it was an InstanceNorm with running statistics, pass "
                f"norms=[{BATCH_NORM!r}]."
            )
        if node.op in _NORM_OPS:
            return self._operator(node)
        if "Norm" in node.op:
            raise InstNormError(f"It is a {node.op}, which is another kind of norm.")
        return self._chain(node) if self._is_root(node) else None

    def _operator(self, node: Node) -> GraphNorm:
        x, weight, bias, *running = node.inputs
        # Attributes are float32, and its shortest decimal is the number that the author wrote.
        eps = float(str(np.float32(node.attributes.get("epsilon", _DEFAULT_EPS))))
        affine = ("Mul", weight), ("Add", bias)
        groups = node.attributes.get("num_groups")
        norm = GraphNorm(node.name, x, node.outputs[0], eps, affine, tuple(running), groups)
        if groups or not self._made_by(x, "Reshape"):
            return norm
        whole = self._unwrapped(norm, prod(self._shape(x)[:2]))
        return self._with_affine(whole) if whole and not running else whole or norm

    def _chain(self, root: Node) -> GraphNorm | None:
        """The norm whose standard deviation `root` takes, or None if it takes something else."""
        if not (squares := self._mean_of_squares(root.inputs[0])):
            return None
        variance, x = squares
        if centring := self._made_by(self._viewed(x)[-1], "Sub"):
            x = centring.inputs[0]
        steps = self._steps(self._viewed(x)[-1], root)
        if not steps:
            raise InstNormError("It divides by a root mean square, but subtracts no mean.")
        inner = {node.outputs[0] for node in steps}
        # The input is the tensor that the arithmetic reads, which may be a view of the first.
        views = {self._viewed(x)[-1]}
        views |= {name for name in inner if self._viewed(name)[-1] in views}
        x = [name for node in steps for name in node.operands if name in views][-1]
        outer = [
            (node, name) for node in steps for name in node.operands if name not in inner | views
        ]
        # ε is the number that is added nearest to the root, on either side of it.
        floors = [
            (abs(steps.index(node) - steps.index(root)), name)
            for node, name in outer
            if node.op in ("Add", "Max", "Clip") and prod(self._shape(name)) == 1
        ]
        eps = min(floors)[1] if floors else 0.0
        norm = GraphNorm(steps[-1].name, x, steps[-1].outputs[0], eps)
        norm = self._over_axes(norm, variance)
        for op, kinds in ("Mul", ("Mul",)), ("Add", ("Add", "Sub")):
            for node, name in outer:
                if node.op in kinds and prod(self._shape(name)) > 1:
                    norm = self._absorbed(norm, op, name, norm.output) or norm
        norm = self._with_affine(norm)
        if norm.channels_last and len(self._shape(x)) == 3 and not norm.affine:
            raise InstNormError("It takes its statistics across the channels, as LayerNorm does.")
        return norm

    def _mean_of_squares(self, name: str) -> tuple[Node, str] | None:
        """The nearest mean that `name` is computed from, if it is of a square, and of what."""
        queue = [name]
        for tensor in queue:
            node = self._made_by(tensor, *_STEPS)
            if node and node.op in _MEANS:
                square = self._made_by(self._viewed(node.inputs[0])[-1], "Mul", "Pow")
                if square and (len(set(square.inputs)) == 1 or self._exponent(square) == 2):
                    return node, square.inputs[0]
            elif node and not self._is_root(node):  # Behind another root lies another norm.
                queue += [operand for operand in node.operands if operand not in queue]
        return None

    def _steps(self, x: str, root: Node) -> list[Node]:
        """The nodes from `x` to the first tensor that holds x's values, their mean and `root`."""
        holds, ahead = {x: {"values"}}, set(self._readers[x])
        while ahead:
            ahead.remove(place := min(ahead))
            if (node := self.nodes[place]).op not in _STEPS:
                continue
            parts = set[str]().union(*(holds.get(name, ()) for name in node.operands))
            if node.op in _MEANS:
                parts = {"mean"} if self._viewed(node.inputs[0])[-1] == x else set()
            holds[result := node.outputs[0]] = {"root"} if node is root else parts
            if holds[result] == {"values", "mean", "root"}:
                needed = {result}
                for name in reversed(holds):
                    if name in needed and name != x:
                        needed.update(self.nodes[self._place[name]].operands)
                return [self.nodes[self._place[n]] for n in holds if n in needed and n != x]
            ahead.update(self._readers[result])
        return []

    def _over_axes(self, norm: GraphNorm, mean: Node) -> GraphNorm:
        """Read from the axes of `mean` which values form a group."""
        shape, reduced = self._shape(norm.input), self._shape(mean.inputs[0])
        rank, axes = len(reduced), mean.attributes.get("axes")
        if mean.op == "GlobalAveragePool":
            axes = range(2, rank)
        elif axes is None:
            axes = self._probed[1][mean.inputs[1]].tolist() if any(mean.inputs[1:]) else []
        axes = sorted(axis % rank for axis in axes)
        if axes and axes == [*range(axes[0], rank)]:
            groups = prod(reduced[: axes[0]])
            if whole := self._unwrapped(norm, groups) or self._grouped(norm, groups):
                return whole
        elif axes and axes == [*range(1, rank - 1)] and shape[-1] == reduced[-1]:
            return replace(norm, channels_last=True)
        raise InstNormError(
            f"It takes its statistics over axes {axes} of shape {reduced}, which is neither an "
            "instance norm nor a group norm."
        )

    def _grouped(self, norm: GraphNorm, groups: int) -> GraphNorm | None:
        """The norm with its input cut into that many groups, if those consist of whole channels."""
        shape = self._shape(norm.input)
        if len(shape) - 2 not in SPATIAL_AXES or not prod(shape):
            return None
        per_sample, rest = divmod(groups, shape[0])
        if rest or shape[1] % per_sample:
            return None
        return replace(norm, groups=None if per_sample == shape[1] else per_sample)

    def _unwrapped(self, norm: GraphNorm, groups: int) -> GraphNorm | None:
        """The norm with the reshapes around it, as in GroupNorm's export, if it has those."""
        if back := self._only_reader(norm.output, "Reshape"):
            for x in self._viewed(norm.input)[1:]:
                if self._shape(x) == self._shape(back.outputs[0]):
                    return self._grouped(replace(norm, input=x, output=back.outputs[0]), groups)
        return None

    def _with_affine(self, norm: GraphNorm) -> GraphNorm:
        """The norm with the γ and β that follow it."""
        for op in "Mul", "Add":
            if node := self._only_reader(norm.output, op):
                others = [name for name in node.inputs if norm.output not in self._viewed(name)]
                norm = (others and self._absorbed(norm, op, others[0], node.outputs[0])) or norm
        return norm

    def _absorbed(self, norm: GraphNorm, op: str, operand: str, output: str) -> GraphNorm | None:
        """The norm with one more step, if its operand has a number for each channel."""
        if expand := self._made_by(operand, "Expand"):
            operand = expand.inputs[0]
        shape, own = list(self._shape(norm.input)), self._shape(operand)
        sizes = [1] * (len(shape) - len(own)) + list(own)
        axis = -1 if norm.channels_last else 1
        if len(own) > len(shape) or sizes[0] not in (1, shape[0]):
            return None
        if prod(sizes[1:]) == sizes[axis] == shape[axis]:
            return replace(norm, output=output, affine=(*norm.affine, (op, operand)))
        if op == "Mul" and prod(own) > 1 and operand not in self.computed:
            raise InstNormError("Its γ runs along the axes of its statistics, as in LayerNorm.")
        return None

    def _made_by(self, name: str, *ops: str) -> Node | None:
        node = self.nodes[self._place[name]] if name in self._place else None
        return node if node and node.op in ops else None

    def _only_reader(self, name: str, op: str) -> Node | None:
        """The one node that reads a tensor, after any casts, if it is an `op`."""
        if len(readers := self._readers[name]) != 1:
            return None
        if (node := self.nodes[readers[0]]).op == "Cast":
            return self._only_reader(node.outputs[0], op)
        return node if node.op == op else None

    def _viewed(self, name: str) -> list[str]:
        """A tensor, and then each one that it is a reshape or a cast of."""
        names = [name]
        while view := self._made_by(names[-1], *_VIEWS):
            names.append(view.inputs[0])
        return names

    def _is_root(self, node: Node) -> bool:
        return node.op == "Sqrt" or self._exponent(node) in (0.5, -0.5)

    def _exponent(self, node: Node) -> float | None:
        value = self._probed[1].get(node.inputs[1]) if node.op == "Pow" else None
        return float(value.item()) if value is not None and value.size == 1 else None

    def _shape(self, name: str) -> Shape:
        return self._probed[0][name]

    @cached_property
    def _probed(self) -> tuple[dict[str, Shape], dict[str, Array]]:
        """Shapes, axes and exponents. Real graphs compute them, so this takes a run of its own."""
        steps = [node for node in self.nodes if node.op in _STEPS]
        shaped = {name for node in steps for name in (*node.operands, *node.outputs)}
        return self._probe(sorted(shaped), sorted(set(self._settings(steps))))

    def _settings(self, steps: list[Node]) -> Iterator[str]:
        for node in steps:
            if node.op == "ReduceMean":
                yield from filter(None, node.inputs[1:])
            elif node.op == "Pow" and node.inputs[1] not in self.computed:
                yield node.inputs[1]

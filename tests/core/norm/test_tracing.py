"""`instance_norm` under torch's tracers and transforms, held to what `F.instance_norm` does."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from instnorm_core import (
    InstNormError,
    compare_with_torch,
    group_stats,
    instance_norm,
    update_running_stats,
)
from tests.support import LAYOUTS, NARROW, normal, rounding_units

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "error::torch.jit.TracerWarning"
)
EXAMPLE, OTHER = normal(2, 3, 4, 5), normal(5, 3, 6, 7, seed=1) * 3 + 100
FREE = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)


class Everything(torch.nn.Module):
    """Every public function of the operator, with each of its options."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = (torch.nn.Parameter(normal(3, seed=seed)) for seed in (2, 3))
        self.register_buffer("var", normal(3, seed=4).exp())

    def forward(self, x):
        running = self.bias, self.var
        return (
            instance_norm(x, weight=self.weight, bias=self.bias),
            instance_norm(x, running=running, eps=0.1),
            instance_norm(x, weight=x[:, :, 0, 0] / 100),
            instance_norm(x.permute(0, 2, 3, 1), channels_last=True),
            instance_norm(x[0], batched=False, eps=0),
            *group_stats(x),
            *update_running_stats(running, x),
        )


def through_onnx(module, **options):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(module, (EXAMPLE,), file := io.BytesIO(), input_names=["x"], **options)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    return lambda x: tuple(map(torch.from_numpy, session.run(None, {"x": x.numpy()})))


def symbolic_fx(module, **options):
    def run(state, x):
        return torch.func.functional_call(module, state, x)

    state = module.state_dict()
    graph = make_fx(run, tracing_mode="symbolic", **options)(state, EXAMPLE)
    return lambda x: graph(state, x)


TRACERS = {
    "jit": lambda m: torch.jit.trace(m, EXAMPLE),
    "make_fx": symbolic_fx,
    "export": lambda m: torch.export.export(m, (EXAMPLE,), dynamic_shapes=[FREE]).module(),
    "strict export": lambda m: torch.export.export(
        m, (EXAMPLE,), dynamic_shapes=[FREE], strict=True
    ).module(),
    "compile": lambda m: torch.compile(m, backend="aot_eager", fullgraph=True, dynamic=True),
    "onnx": lambda m: through_onnx(m, dynamo=False, dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}}),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_follows_its_input_to_other_values_and_sizes(tracer):
    module = Everything()
    graph = TRACERS[tracer](module)
    for x in (EXAMPLE, OTHER):
        torch.testing.assert_close(tuple(graph(x)), module(x))


def test_symbolic_trace_records_the_call():
    class Norm(Everything):
        def forward(self, x):
            return instance_norm(x, weight=self.weight, eps=0.1, running=(self.bias, self.var))

    assert torch.equal(torch.fx.symbolic_trace(Norm())(OTHER), Norm()(OTHER))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_on_real_tensors_records_more_than_a_constant(pre_dispatch):
    graph = make_fx(lambda x: instance_norm(x), pre_dispatch=pre_dispatch)(EXAMPLE)
    torch.testing.assert_close(graph(-EXAMPLE), -F.instance_norm(EXAMPLE))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("offset", [0, 1e2, 1e4])
def test_a_graph_is_as_accurate_at_an_offset(dtype, offset):
    x = (normal(2, 3, 5000) + offset).to(dtype)
    x[0, 0] = offset + 0.3
    y = torch.jit.trace(lambda x: instance_norm(x), x)(x)
    assert y.dtype == dtype
    assert rounding_units(y, x) <= 4


@pytest.mark.parametrize("tracer", ["jit", "compile"])
def test_a_graph_has_gradients(tracer):
    module, x = Everything(), OTHER.clone().requires_grad_()
    graph, dy = TRACERS[tracer](module), normal(*x.shape, seed=5)
    inputs = x, module.weight, module.bias
    torch.testing.assert_close(*(torch.autograd.grad(f(x)[0], inputs, dy) for f in (graph, module)))


TRANSFORMS = {
    "grad": lambda f, x, w: torch.func.grad(lambda *a: f(*a).sin().sum(), (0, 1))(x, w),
    "jacrev": lambda f, x, w: torch.func.jacrev(f, (0, 1))(x, w),
    "jacfwd": lambda f, x, w: torch.func.jacfwd(f, (0, 1))(x, w),
    "hessian": lambda f, x, w: torch.func.hessian(lambda x: f(x, w).sin().sum())(x),
    "vmap x": lambda f, x, w: torch.vmap(f, (-1, None))(torch.stack([x, x**2], -1), w),
    "vmap weight": lambda f, x, w: torch.vmap(f, (None, 0))(x, torch.stack([w, -w])),
    "per-sample grad": lambda f, x, w: torch.vmap(
        torch.func.grad(lambda x, w: f(x[None], w).sin().sum(), 1), (0, None)
    )(x, w),
    "functionalize": lambda f, x, w: torch.func.functionalize(f)(x, w),
    "vectorized jacobian": lambda f, x, w: torch.autograd.functional.jacobian(
        f, (x, w), vectorize=True
    ),
    "checkpoint": lambda f, x, w: torch.autograd.grad(
        torch.utils.checkpoint.checkpoint(f, x.requires_grad_(), w, use_reentrant=False)
        .sin()
        .sum(),
        x,
    ),
    "zero gradient": lambda f, x, w: torch.autograd.grad(f(x.requires_grad_(), w).sgn().sum(), x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("tracked", [False, True])
def test_transforms_give_what_they_give_on_torch_s_function(transform, tracked):
    x, weight = normal(2, 3, 4, dtype=torch.float64), normal(3, seed=1, dtype=torch.float64)
    running = (weight.sin(), weight.exp()) if tracked else None

    def ours(x, weight):
        return instance_norm(x, weight=weight, running=running)

    def theirs(x, weight):
        return F.instance_norm(x, *running or (), use_input_stats=not tracked) * weight[:, None]

    torch.testing.assert_close(*(TRANSFORMS[transform](f, x, weight) for f in (ours, theirs)))


def test_statistics_can_be_mapped_over():
    xs, variances = normal(4, 2, 3, 5), normal(4, 3).exp()

    def step(x, var):
        return *group_stats(x), *update_running_stats((var, var), x)

    expected = tuple(map(torch.stack, zip(*map(step, xs, variances), strict=True)))
    torch.testing.assert_close(torch.vmap(step)(xs, variances), expected)


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
@pytest.mark.parametrize("strip", [lambda x: x.to("meta"), FakeTensorMode().from_tensor])
def test_a_tensor_without_values_gives_one_of_the_same_kind(shape, batched, strip):
    x, ones = strip(torch.zeros(shape).half()), strip(torch.ones(shape[batched]))
    for options in ({}, {"weight": ones, "running": (ones, ones)}):
        y = instance_norm(x, batched=batched, **options)
        assert (type(y), y.device, y.dtype, y.shape) == (type(x), x.device, x.dtype, shape)
    assert group_stats(x, batched=batched).var.shape == shape[: 1 + batched]
    with pytest.raises(InstNormError, match="needs values"):
        compare_with_torch(x, batched=batched)


def test_bad_input_is_explained_in_a_trace_too():
    with pytest.raises(InstNormError, match=r"weight.*\(3,\).*\(4,\)"):
        torch.jit.trace(lambda x: instance_norm(x, weight=x[0, 0, :, 0]), EXAMPLE)


def test_a_compiled_function_can_pass_an_array():
    compiled = torch.compile(lambda x: instance_norm(x), backend="eager")
    np.testing.assert_allclose(compiled(OTHER.numpy()), instance_norm(OTHER), atol=1e-6)

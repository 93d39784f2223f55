import numpy as np
import pytest
import torch

from instnorm_core import compare_with_torch, instance_norm, plot
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Layer
from tests.support import LAYOUTS, normal

X = normal(2, 3, 4, 5)
WEIGHT, BIAS = normal(2, 3, seed=1), normal(3, seed=2)


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_a_case_holds_channels_first_and_knows_how_x_came(shape, batched):
    x = normal(*shape)
    last = x.movedim(int(batched), -1).contiguous()
    case = Case.of(last, batched=batched, channels_last=True)
    assert (case.channels_last, case.layout.shape) == (True, shape)
    assert torch.equal(case.x, x)
    assert torch.equal(case.y, instance_norm(x, batched=batched))
    assert compare_with_torch(last, batched=batched, channels_last=True).verdict == "matches"


def test_weight_and_bias_come_per_group():
    case = Case.of(X, weight=WEIGHT, bias=BIAS)
    assert case.group_weight.tolist() == WEIGHT.flatten().tolist()
    assert case.group_bias.tolist() == BIAS.tolist() * 2
    assert Case.of(X).group_weight.tolist() == [1] * 6


@pytest.mark.parametrize("running", [None, ([1, 2, 3], [4, 5, 6])])
def test_per_sample_parameters_reach_torch_and_the_reference(running):
    options = {"weight": WEIGHT, "bias": BIAS, "running": running}
    expected = instance_norm(X, running=running) * WEIGHT[..., None, None] + BIAS[:, None, None]
    torch.testing.assert_close(Case.of(X, **options).torch_y, expected)
    report = compare_with_torch(X, **options)
    assert report.verdict == "matches"
    assert report.ours_vs_reference.units <= 1


def test_per_sample_parameters_are_plotted_as_channels_of_one_sample_would_be():
    def after(x, weight):
        return plot(x, weight=weight)["collapse"].to_dict()["data"][-1]

    ours, merged = after(X, WEIGHT), after(X.flatten(0, 1)[None], WEIGHT.flatten())
    np.testing.assert_equal([ours["x"], ours["y"]], [merged["x"], merged["y"]])
    assert str(ours["y"]) != str(after(X, WEIGHT[0])["y"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("layer", "mixed"),
    [
        (Layer(weight=[1, 2, 3]), False),
        (Layer(weight=np.float64([1, 2, 3])), False),
        (Layer(weight=torch.tensor([1, 2, 3]).half()), False),
        (Layer(weight=torch.tensor([1.0, 2, 3])), True),
        (Layer(weight=np.float32([1, 2, 3])), True),
        (Layer(weight=[1, 2, 3], float32_parameters=True), True),
    ],
)
def test_torch_runs_the_module_that_the_user_would_have(layer, mixed, dtype):
    x = (X + 0.25 / torch.finfo(dtype).eps).to(dtype)
    module = torch.nn.InstanceNorm2d(3, affine=True, dtype=torch.float32 if mixed else dtype)
    module.weight.data.copy_(torch.tensor([1, 2, 3]))
    case = Case(x, layer)
    assert case.parameter_dtype == Case(x, case.layer).parameter_dtype == module.weight.dtype
    assert torch.equal(case.torch_y, module(x))
    assert Case(x.double(), layer).parameter_dtype == torch.float64

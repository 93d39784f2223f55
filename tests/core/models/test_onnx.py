import numpy as np
import onnx
import pytest
import torch
from torch import nn

from instnorm_core import InstNormError, capture
from tests.core.models.networks import (
    ByHand,
    Model,
    convolutional,
    exported,
    grouped,
    names,
    replayed,
    tracked,
)
from tests.support import normal

X = normal(2, 4, 6, 5) * 3 + 1
GAMMA, BETA = normal(4, 1, 1).abs() + 0.5, normal(4, 1, 1, seed=1)
AXES = {"dim": (2, 3), "keepdim": True}


def centred(x):
    return x - x.mean(**AXES)


def variance(x):
    return (centred(x) * centred(x)).mean(**AXES)


def flattened(x):
    rows = x.view(2, 4, -1)
    std = (rows.var(2, correction=0) + 0.25).sqrt().view(2, 4, 1, 1)
    return (x - rows.mean(2).view(2, 4, 1, 1).expand_as(x)) / std.expand_as(x) * GAMMA + BETA


def folded(x):
    scale = torch.rsqrt(variance(x) + 0.25) * GAMMA
    return x * scale + (BETA - x.mean(**AXES) * scale)


def in_rows(x):
    rows = x.view(2, 4, -1)
    d = rows - rows.mean(2, keepdim=True)
    return (d / (d.pow(2).mean(2, keepdim=True) + 0.25).sqrt()).view(x.shape) * GAMMA + BETA


CHAINS = {
    "divide": lambda x: centred(x) / (variance(x) + 0.25).sqrt() * GAMMA + BETA,
    "scale first": lambda x: GAMMA * centred(x) / (variance(x) + 0.25).sqrt() + BETA,
    "reciprocal": lambda x: centred(x) * (variance(x) + 0.25).sqrt().reciprocal() * GAMMA + BETA,
    "power": lambda x: centred(x) * (centred(x).pow(2).mean(**AXES) + 0.25) ** -0.5 * GAMMA + BETA,
    "one pass": lambda x: (
        centred(x) / ((x * x).mean(**AXES) - x.mean(**AXES) ** 2 + 0.25).sqrt() * GAMMA + BETA
    ),
    "in double": lambda x: CHAINS["divide"](x.double()).float(),
    "flattened": flattened,
    "folded": folded,
    "in rows": in_rows,
}


def through_onnx(model, x, folder, **options):
    return capture(exported(model, (x,), folder, **options), x)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("form", CHAINS)
def test_a_norm_that_is_spelled_out_is_found_with_its_settings(tmp_path, form, opset):
    model = Model(lambda _, x: CHAINS[form](x + 1).relu() + x)
    captured = through_onnx(model, X, tmp_path, opset_version=opset)
    [call] = captured.calls
    assert (call.layer.eps, captured.left_out) == (0.25, {})
    assert call.layer.weight.tolist() == GAMMA.flatten().tolist()
    assert call.layer.bias.tolist() == BETA.flatten().tolist()
    torch.testing.assert_close(call.input.float(), X + 1)
    torch.testing.assert_close(call.output.float(), CHAINS["divide"](X + 1))


def test_a_later_square_root_makes_no_second_norm(tmp_path):
    def forward(_, x):
        y = CHAINS["divide"](x)
        return y / (1 + y * y).sqrt()

    captured = through_onnx(Model(forward), X, tmp_path)
    assert (len(captured), captured.left_out) == (1, {})


def test_an_export_gives_the_calls_that_torch_gives(tmp_path, reopened):
    norms = nn.InstanceNorm2d(4, 1e-3, affine=True), grouped(2, 4), grouped(4, 4), ByHand(4)
    model = convolutional(*norms)
    model.append(nn.InstanceNorm2d(2)).append(nn.InstanceNorm2d(2))  # They share a tensor.
    ours, theirs = capture(model, X, norms=ByHand), reopened(through_onnx(model, X, tmp_path))
    for a, b in zip(ours.calls, theirs.calls, strict=True):
        assert (a.layer.eps, a.channels_per_group) == (b.layer.eps, b.channels_per_group)
        torch.testing.assert_close((a.input, a.output), (b.input, b.output), atol=1e-4, rtol=0)
        assert a.layer.weight is None or a.layer.weight.tolist() == b.layer.weight.tolist()
    torch.testing.assert_close(ours.model_outputs, theirs.model_outputs, atol=1e-4, rtol=0)


def test_channels_last_and_parameters_for_each_sample(tmp_path):
    def forward(model, x):
        style = x.amax(**AXES)
        return model.last(x), centred(x) / (variance(x) + 1e-5).sqrt() * style + style

    last, adain = through_onnx(Model(forward, last=ByHand(5, (1, 2))), X, tmp_path).calls
    assert (last.layout.shape, adain.layer.weight.shape) == ((2, 5, 4, 6), (2, 4))
    torch.testing.assert_close(replayed(adain), adain.output)


def test_other_norms_are_listed_and_not_recorded(tmp_path):
    def across_channels(x):
        d = x - x.mean(1, keepdim=True)
        return d / (d.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()

    def forward(model, x):
        rms = x * torch.rsqrt(x.pow(2).mean(**AXES) + 1e-5)
        others = model.layer(x[0]), across_channels(x), across_channels(x[0]), rms, model.batch(x)
        return model.norm(x), *others

    parts = {"norm": nn.InstanceNorm2d(4), "layer": nn.LayerNorm(5), "batch": tracked(2, 4)}
    path = exported(Model(forward, **parts).eval(), (X,), tmp_path, opset_version=13)
    captured = capture(path, X)
    assert (names(captured), len(captured.left_out)) == (["/norm/InstanceNormalization"], 5)
    [call] = capture(path, X, layers="batch", norms=["BatchNormalization"]).calls
    torch.testing.assert_close(replayed(call).view(X.shape), parts["batch"](X))


def test_the_group_normalization_operator_and_weights_in_another_file(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[2, 4, 6, 5] x) => (float[2, 4, 6, 5] y) {
            y = GroupNormalization <num_groups = 2> (x, w, b)
        }""")
    for name, values in ("w", GAMMA), ("b", BETA):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.flatten().numpy(), name))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    [call] = capture(path, X).calls
    assert (call.groups, call.layer.weight.tolist()) == (2, GAMMA.flatten().tolist())


@pytest.fixture
def two_inputs(tmp_path):
    model = Model(lambda m, a, b: m.norm(a - 2 * b), norm=nn.InstanceNorm2d(4))
    return exported(model, (X, X + 1), tmp_path, input_names=["a", "b"])


def test_inputs_come_in_order_or_by_name(two_inputs):
    ones = np.ones(X.shape, np.float32)
    for given, kwargs in ((X, ones), {}), ({"b": ones, "a": X}, {}), (X.numpy(), {"b": ones}):
        captured = capture(str(two_inputs), given, kwargs=kwargs, providers="CPUExecutionProvider")
        assert torch.equal(captured.calls[0].input, X - 2)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {}, r"takes 2 inputs \(a, b\), but got 1"),
        ((X, X, X), {}, "but got 3"),
        ({"a": X, "c": X}, {}, r"got 2 \(a, c\)"),
        ((X, X.double()), {}, "didn't run.*double"),
        ((X, X[:, :2]), {}, "didn't run"),
        ((X, X), {"providers": ["NoSuchProvider"]}, "has no NoSuchProvider. Choose"),
        ((X, X), {"layers": "decoder"}, "'decoder' matches none"),
        ((X, X), {"norms": [ByHand]}, "takes only 'BatchNormalization'"),
    ],
)
def test_wrong_arguments_are_explained(two_inputs, inputs, options, message):
    with pytest.raises(InstNormError, match=message):
        capture(two_inputs, inputs, **options)


@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04 a checkpoint"])
def test_a_file_that_is_no_onnx_model_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InstNormError, match=r"m\.onnx can't be read as an ONNX model"):
        capture(tmp_path / "m.onnx", X)

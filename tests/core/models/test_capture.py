import copy

import numpy as np
import pytest
import torch
from torch import nn

from instnorm_core import InstNormError, capture
from instnorm_core.models.style_network import StyleNetwork
from tests.core.models.networks import ByHand, Model, grouped, names, replayed, tracked
from tests.support import LAYOUTS, normal

X = normal(2, 3, 4, 5)


@pytest.mark.parametrize(("shape", "batched"), [*LAYOUTS, ((1, 3, 4), False), ((1, 3, 4), True)])
@pytest.mark.parametrize("training", [True, False])
def test_a_saved_layer_reproduces_its_output(reopened, shape, batched, training):
    x = normal(*shape)
    norm = tracked(len(shape) - 1 - batched, shape[batched], eps=0.25).train(training)
    [call] = reopened(capture(norm, x)).calls
    assert (call.layer.batched, call.layer.training, call.layer.eps) == (batched, training, 0.25)
    assert torch.equal(call.input, x)
    assert call.layer.running.var.tolist() == norm.running_var.tolist()
    torch.testing.assert_close(replayed(call), norm(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_dtype_is_kept_and_the_values_come_to_the_host(reopened, device, dtype):
    if (device, dtype) == ("mps", torch.float64):
        pytest.skip("Apple GPUs have no float64")
    model = nn.Sequential(tracked(), nn.Dropout()).to(device, dtype)
    x = X.to(device, dtype).contiguous(memory_format=torch.channels_last)
    before = copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state if device == "cpu" else getattr(torch, device).get_rng_state
    drawn = random_state()
    [call] = reopened(capture(model, x)).calls
    torch.testing.assert_close(call.input, X.to(dtype), rtol=0, atol=0)
    assert call.layer.weight.tolist() == model[0].weight.tolist()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(random_state(), drawn)


def test_autocast_records_what_the_layer_was_given():
    with torch.autocast("cpu"):
        [call] = capture(nn.Sequential(nn.Conv2d(3, 3, 1), tracked()), X).calls
    assert call.input.dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_call_has_the_running_statistics_from_before_it(reopened, dtype):
    norm, x = tracked().to(dtype), X.to(dtype)
    first, second = reopened(capture(nn.Sequential(norm, norm), x)).calls
    assert (first.name, second.name) == ("0 (call 1)", "0 (call 2)")
    assert first.layer.running.mean.tolist() == norm.running_mean.tolist()
    assert torch.equal(second.input, norm(x))
    assert second.layer.running.mean.tolist() == norm.running_mean.tolist()


def test_shared_inputs_survive_later_changes_in_place(reopened):
    def forward(model, x):
        model.a(x), model.b(x), model.c(x[:, 1:])
        x.zero_()

    norms = {name: nn.InstanceNorm2d(size) for name, size in zip("abc", (3, 3, 2), strict=True)}
    a, b, c = reopened(capture(Model(forward, **norms), X.clone())).calls
    assert all(map(torch.equal, (a.input, b.input, c.input), (X, X, X[:, 1:])))


def test_several_inputs_and_keyword_calls():
    model = Model(lambda m, a, b, *, scale: m.norm(input=(a + b) * scale), norm=tracked())
    [call] = capture(model, (X[0], X[1]), kwargs={"scale": 2}).calls
    assert torch.equal(call.input, (X[0] + X[1]) * 2)
    assert not call.layer.batched


def test_a_subclass_is_recorded_as_it_normalizes():
    class ChannelsLast(nn.InstanceNorm2d):
        def forward(self, style, image):
            return super().forward(image.double().permute(0, 3, 1, 2)) * style

    [call] = capture(ChannelsLast(5), (2, X)).calls
    assert call.name == "ChannelsLast"
    torch.testing.assert_close(call.input, X.double().permute(0, 3, 1, 2))


def test_a_functional_call_is_named_after_its_module():
    adain = Model(lambda _, x: nn.functional.instance_norm(x, bias=torch.ones(3), eps=0.5))
    [call] = capture(nn.Sequential(adain), X, layers="0").calls
    assert (call.name, call.layer.eps, call.layer.weight) == ("0.instance_norm()", 0.5, None)
    torch.testing.assert_close(replayed(call), adain(X))


def test_buffers_that_a_layer_no_longer_tracks_are_not_applied():
    norm = tracked().eval()
    norm.track_running_stats = False
    torch.testing.assert_close(replayed(capture(norm, X).calls[0]), norm(X))


def test_layers_that_cannot_be_recorded_are_named():
    class Centring(nn.InstanceNorm2d):
        def forward(self, x):
            return x - x.mean()

    norms = {"a": Centring(3), "b": nn.InstanceNorm2d(3), "c": tracked()}
    model = Model(lambda m, x: (m.a(x), m.b(x[:0]), m.c(x)), **norms)
    with pytest.warns(UserWarning, match="Nothing was recorded of a and b"):
        assert names(capture(model, X)) == ["c"]
    with pytest.raises(InstNormError, match="Nothing was recorded of a"):
        capture(model, X, layers="a")


def test_lazy_modules_are_recorded_and_stay_lazy():
    model = nn.Sequential(nn.LazyConv2d(4, 1), nn.LazyInstanceNorm2d())
    [call] = capture(model, X).calls
    assert call.layer.weight.tolist() == [1] * 4
    assert all(module.has_uninitialized_params() for module in model)
    assert model(normal(1, 7, 2, 2)).shape == (1, 4, 2, 2)
    assert type(model[1]) is nn.InstanceNorm2d


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_the_model_is_left_as_it_was(error):
    def forward(model, x):
        model.body(x)
        model.steps += 1
        model.count = model.count + 1
        model.body[0].bias.data.zero_()
        model.body[1].eval()
        if error:
            raise error

    conv = nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 3, 3, padding=1))
    model = Model(forward, body=nn.Sequential(conv, nn.BatchNorm2d(3), nn.Dropout(), tracked()))
    model.steps, model.count = 0, nn.Buffer(torch.zeros(1), persistent=False)
    model.body[3].register_forward_pre_hook(lambda *_: None)

    def state():
        tensors = [*model.parameters(), *model.buffers()]
        return (
            [(id(t), t.data_ptr(), t.tolist(), t.grad) for t in tensors],
            [
                {key: copy.copy(v) if isinstance(v, dict) else v for key, v in vars(m).items()}
                for m in model.modules()
            ],
            torch.get_rng_state().tolist(),
            torch.is_grad_enabled(),
        )

    before = state()
    if error:
        with pytest.raises(error):
            capture(model, X)
    else:
        assert names(capture(model, X)) == ["body.3"]
    assert state() == before


def test_a_pending_backward_pass_still_runs():
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), tracked())
    loss = model(X).square().sum()
    expected = torch.autograd.grad(loss, model[0].weight, retain_graph=True)
    capture(model, X)
    torch.testing.assert_close(torch.autograd.grad(loss, model[0].weight), expected)


def test_inference_mode_on_either_side():
    model = tracked()
    with torch.inference_mode():
        assert capture(model, X).calls
        frozen = tracked().eval()
    assert capture(frozen, X).calls
    model(X).sum().backward()


@pytest.mark.parametrize(
    ("option", "picked"),
    [
        ("stem.norm", ["stem.norm"]),
        (["up1", "d*2.norm"], ["down2.norm", "up1.norm"]),
        ("res1", ["res1.norm1", "res1.norm2"]),
    ],
)
def test_layers_picks_by_name_parent_or_pattern(option, picked):
    assert names(capture(StyleNetwork(), normal(1, 3, 16, 16), layers=option)) == picked


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.ReLU, {}, "none ran"),
        (tracked, {"norms": [ByHand]}, "ByHand isn't"),
        (tracked, {"norms": [ByHand(3)]}, "Pass the class itself"),
        (tracked, {"providers": ["CPUExecutionProvider"]}, "for ONNX files"),
        (lambda: tracked().state_dict(), {}, "takes a torch.nn.Module"),
        (lambda: nn.Sequential(tracked()), {"layers": ["0", "1"]}, "'1' matches none.*among 0"),
        (tracked, {"layers": []}, "one or more names"),
        (tracked, {"layers": [0]}, "one or more names"),
        (tracked, {"layers": 0}, "one or more names"),
        (lambda: torch.jit.script(nn.Sequential(tracked())), {}, "the model is TorchScript"),
        (lambda: nn.Sequential(torch.jit.trace(tracked().eval(), X)), {}, "0 is TorchScript"),
        (lambda: Model(lambda m, x: m.a(x.to("meta")), a=nn.InstanceNorm2d(3)), {}, "meta"),
    ],
)
def test_what_cannot_be_captured_is_explained(model, options, message):
    with pytest.raises(InstNormError, match=message):
        capture(model(), X, **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_is_recorded_and_stays_compiled():
    graphs = []
    inner = nn.Sequential(tracked().eval(), nn.ReLU())
    model = torch.compile(inner, backend=lambda graph, _: graphs.append(graph) or graph)
    model(X)
    assert names(capture(nn.Sequential(torch.jit.script(nn.ReLU()), model), X)) == ["1.0"]
    assert torch.equal(model(X), inner(X))
    assert len(graphs) == 1


def test_an_output_is_taken_before_any_step_in_place(reopened):
    model = nn.Sequential(tracked().eval(), nn.ReLU(inplace=True), ByHand(3), nn.ReLU(inplace=True))
    model[2].register_forward_hook(lambda _, __, y: y.mul_(2))
    captured = reopened(capture(model, X, norms=[ByHand]))
    with torch.no_grad():
        assert torch.equal(captured["0"].output, model[0](X))
        assert torch.equal(captured["2"].output, model[2].forward(model[:2](X)))
        assert [*map(torch.equal, captured.model_outputs, [model(X)])] == [True]
    assert ("0" in captured, "1" in captured, list(captured)) == (True, False, ["0", "2"])
    with pytest.raises(InstNormError, match=r"no layer '1'\. Choose among 0 and 2"):
        captured["1"]


@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 5), (2, 6, 4, 5), (1, 6, 2, 2, 2, 3)])
@pytest.mark.parametrize("groups", [1, 3])
def test_a_group_norm_is_an_instance_norm_over_its_groups(reopened, shape, groups):
    norm, x = grouped(groups, 6, eps=0.1), normal(*shape)
    [call] = reopened(capture(norm, x)).calls
    assert torch.equal(call.output.view(shape), norm(x))
    assert call.layer.weight.tolist() == norm.weight.tolist()
    plain = call.as_instance_norm()
    assert plain.layout.groups == len(x) * groups
    expected = nn.functional.group_norm(x, groups, eps=0.1)
    torch.testing.assert_close(replayed(plain).view(shape), expected)
    torch.testing.assert_close(plain.output.view(shape), expected)


def test_a_group_norm_of_single_channels_keeps_its_parameters():
    plain = capture(norm := grouped(3, 3), X).calls[0].as_instance_norm()
    torch.testing.assert_close(replayed(plain), norm(X))


@pytest.mark.parametrize("norms", [ByHand, [ByHand], "0"])
@pytest.mark.parametrize(("axes", "channels"), [((2, 3), 3), ((1, 2), 5)])
def test_a_hand_written_norm_is_recorded_with_its_settings(reopened, norms, axes, channels):
    model = nn.Sequential(ByHand(channels, axes))
    [call] = reopened(capture(model, X, norms=norms)).calls
    assert torch.equal(call.input, X)
    assert (call.layer.eps, call.channels_last) == (1e-3, axes == (1, 2))
    plain = call.as_instance_norm()
    torch.testing.assert_close(replayed(plain), plain.output)


def test_an_eps_that_a_module_does_not_have_is_not_stated(reopened):
    model = Model(lambda _, x: (x / (x.std((2, 3), keepdim=True) + 0.1), "more"))
    assert np.isnan(reopened(capture(model, X, norms=Model)).table()["eps"][0])


def test_what_looks_like_a_norm_and_was_left_out_is_listed(reopened):
    unnamed = Model(lambda _, x: x * torch.rsqrt(x.square().mean() + 1))
    weights = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 3, 1))
    parts = nn.LayerNorm(5), nn.BatchNorm2d(3), ByHand(3), unnamed, weights, tracked()
    captured = reopened(capture(nn.Sequential(*parts), X))
    assert list(captured.left_out) == ["0", "1", "2", "3"]
    assert "norms=[ByHand]" in captured.left_out["2"]
    assert "layer_norm" in repr(captured)
    with pytest.raises(InstNormError, match=r"none ran.*norms=\[ByHand\]"):
        capture(ByHand(3), X)


def test_the_coarsest_format_of_any_step_is_recorded(reopened):
    model = Model(lambda m, x: m.norm(x.bfloat16().float()), norm=tracked())
    assert reopened(capture(model, X)).precision == torch.bfloat16
    assert capture(model.norm, X).precision == torch.float32


def test_a_capture_draws_itself_in_a_notebook(notebook):
    outputs = notebook(capture(tracked(), X))
    assert sum("application/vnd.plotly.v1+json" in output for output in outputs) == 2
    assert "Nothing stands out in 1 layer" in outputs[0]["text/html"]

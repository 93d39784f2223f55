import copy
import io
import json
import struct
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from instnorm_core.errors import InstNormError
from instnorm_core.features.layers.rows import layer_row
from instnorm_core.models import capture_file
from instnorm_core.models.capture import capture
from instnorm_core.models.capture_file import Call, Capture, capture_bytes, load_capture
from instnorm_core.models.demo_network import demo_capture, demo_network
from instnorm_core.norm.case import Case
from instnorm_core.norm.layer import Layer
from tests.support import LAYOUTS, normal

X = normal(2, 3, 4, 5)


class Model(nn.Module):
    """A forward function, and the modules that it uses."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.run = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def tracked(dims=2, channels=3, **options):
    kind = getattr(nn, f"InstanceNorm{dims}d")
    norm = kind(channels, affine=True, track_running_stats=True, **options)
    for seed, name in enumerate(["weight", "bias", "running_mean", "running_var"]):
        getattr(norm, name).data.copy_(normal(channels, seed=seed).abs() + 0.5)
    return norm


def names(captured):
    return [call.name for call in captured.calls]


def replayed(call):
    return Case(call.input, call.layer).y


@pytest.fixture
def reopened(tmp_path):
    def save_and_load(captured):
        captured.save(tmp_path / "model.safetensors")
        return load_capture(tmp_path / "model.safetensors")

    return save_and_load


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
    class ByHand(nn.InstanceNorm2d):
        def forward(self, x):
            return x - x.mean()

    norms = {"a": ByHand(3), "b": nn.InstanceNorm2d(3), "c": tracked()}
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
        (["tracked", "d*.norm"], ["down.norm", "tracked.norm"]),
        ("shared", ["shared.norm (call 1)", "shared.norm (call 2)"]),
    ],
)
def test_layers_picks_by_name_parent_or_pattern(option, picked):
    assert names(capture(demo_network(), normal(1, 3, 16, 16), layers=option)) == picked


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: nn.GroupNorm(3, 3), {}, "none ran"),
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


def version_1(change=lambda header, entries: None):
    """A file from docs/captures.md alone. It must open in every release: never edit it."""
    tensors = {
        "0.input": ("F32", [1, 2, 2], struct.pack("<4f", 1, 3, 10, 30)),
        "0.weight": ("F32", [2], struct.pack("<2f", 2, -1)),
        "0.bias": ("F64", [2], struct.pack("<2d", 0.5, 0)),
        "0.running_mean": ("F16", [2], struct.pack("<2e", 1, 20)),
        "0.running_var": ("F64", [2], struct.pack("<2d", 3, 99)),
        "1.input": ("BF16", [1, 1, 2], struct.pack("<2H", 0x3F80, 0x4040)),
    }
    entries = [
        {"name": "enc.nörm", "batched": True, "eps": 1.0, "training": False, "tensors": {}},
        {"name": "b (call 2)", "batched": False, "eps": 0, "training": True, "tensors": {}},
    ]
    entries[1]["comment"] = "Unknown fields are ignored."
    header, data = {"__metadata__": {"instnorm.version": "1"}}, b""
    for key, (dtype, shape, raw) in tensors.items():
        offsets = [len(data), len(data := data + raw)]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        entries[int(key[0])]["tensors"][key[2:]] = zlib.crc32(raw)
    change(header, entries)
    header["__metadata__"].setdefault("instnorm.layers", json.dumps(entries))
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("saved_again", [False, True])
def test_version_1_opens_whole(reopened, saved_again):
    captured = load_capture(io.BytesIO(version_1()))
    first, second = (reopened(captured) if saved_again else captured).calls
    assert (first.name, second.name) == ("enc.nörm", "b (call 2)")
    assert replayed(first).tolist() == [[[0.5, 2.5], [1, -1]]]
    assert replayed(second).tolist() == [[[-1, 1]]]
    assert second.input.dtype == torch.bfloat16
    assert (second.layer.batched, second.layer.training) == (False, True)


def with_metadata(**values):
    named = {f"instnorm.{key}": value for key, value in values.items()}
    return version_1(lambda header, _: header["__metadata__"].update(named))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x93NUMPY" + bytes(99), "isn't one"),
        (safetensors.torch.save({"weight": X}), "not a capture"),
        (with_metadata(version="2", layers="of another kind"), "version 2. Upgrade"),
        (with_metadata(version="0"), "no format version 0"),
        (with_metadata(layers="[" * 10**5), "damaged"),
        (version_1()[:50], "cut short"),
        (version_1()[:-1], "cut short"),
        (version_1()[:-1] + b"\0", r"input of b \(call 2\) fails its checksum"),
        (version_1(lambda h, _: h["1.input"].update(shape=[1, 2**28 + 1])), r"up to 2\^28"),
        (version_1(lambda h, _: h["1.input"].update(dtype="I16")), "floats"),
        (version_1(lambda h, _: h["1.input"].update(shape=[2, 1, 1])), "at least 2 values"),
        (version_1(lambda h, _: h["0.input"].update(shape=[2, 1, 2])), "one number per channel"),
        (version_1(lambda _, e: e.pop()), "disagree about '1.input'"),
        (version_1(lambda _, e: e[0].update(training="false")), "no valid training"),
        (version_1(lambda _, e: e[0].update(eps=-1)), "enc.nörm: eps must be"),
        (version_1(lambda _, e: e[0].update(name="\ud800")), "damaged"),
        (version_1(lambda _, e: e[0].update(name=e[1]["name"])), "names of their own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    (path := tmp_path / "bad.safetensors").write_bytes(content)
    with pytest.raises(InstNormError, match=f"bad.safetensors can't be opened.*{message}"):
        load_capture(path)


def test_any_damaged_byte_gives_a_message_or_a_usable_capture():
    whole, rng = version_1(), np.random.default_rng(0)
    refused = 0
    for place in range(len(whole)):
        content = whole[:place] + bytes([rng.choice(list(b'0-e"[]{} \xff'))]) + whole[place + 1 :]
        try:
            captured = load_capture(io.BytesIO(content))
        except InstNormError:
            refused += 1
        else:
            assert len([layer_row(call) for call in captured.calls]) == 2
    assert refused > 0.8 * len(whole)


def test_the_header_alone_tells_a_capture_and_the_memory_that_it_needs():
    def needed(shape):
        file = io.BytesIO(version_1(lambda header, _: header["1.input"].update(shape=shape)))
        size = capture_bytes(file)
        assert file.tell() == 0
        return size

    assert needed([3_000_000, 1, 2]) > 603e6 > needed([1, 3_000_000, 2]) > 24e6 > needed([1, 1, 2])
    for other in b"", b"\x93NUMPY" + bytes(99), safetensors.torch.save({"weight": X}):
        assert capture_bytes(io.BytesIO(other)) is None
    with pytest.raises(InstNormError, match="Upgrade"):
        capture_bytes(io.BytesIO(with_metadata(version="99")))


def test_a_file_over_2_gib_is_refused_unread(tmp_path):
    with (path := tmp_path / "large.safetensors").open("wb") as file:
        file.write(version_1())
        file.truncate(2**31 + 1)
    with pytest.raises(InstNormError, match="up to 2 GiB"):
        load_capture(path)


def test_save_writes_nothing_that_would_not_open(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    with pytest.raises(InstNormError, match=r"Layer big: .*2\^28"):
        Capture((Call("big", torch.zeros(1).expand(1, 2, 2**28), Layer(True, 0)),)).save(path)
    with pytest.raises(InstNormError, match="eps must be"):
        capture(nn.InstanceNorm2d(3, eps=-1e-9), X).save(path)
    with pytest.raises(InstNormError, match="wasn't saved"):
        demo_capture().save(path / "no such folder" / "a")
    assert not list(tmp_path.iterdir())
    demo_capture().save(path)
    monkeypatch.setattr(capture_file, "MAX_BYTES", path.stat().st_size - 1)
    with pytest.raises(InstNormError, match=r"largest layer is stem\.norm.*layers="):
        demo_capture().save(tmp_path / "other")
    with pytest.raises(InstNormError, match="can't be opened"):
        load_capture(tmp_path / "other")

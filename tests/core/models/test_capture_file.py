import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from instnorm_core import InstNormError, capture, load_capture
from instnorm_core.models import capture_file
from instnorm_core.models.capture import Capture
from instnorm_core.models.capture_file import capture_bytes
from instnorm_core.models.run import Call
from instnorm_core.models.survey import layer_row
from instnorm_core.norm.layer import Layer
from tests.core.models.networks import grouped, names, replayed, tracked
from tests.support import normal

X = normal(2, 3, 4, 5)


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
        (with_metadata(version="3", layers="of another kind"), "version 3. Upgrade"),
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
    path, captured = tmp_path / "model.safetensors", capture(nn.Sequential(tracked()), X)
    with pytest.raises(InstNormError, match=r"Layer big: .*2\^28"):
        Capture((Call("big", torch.zeros(1).expand(1, 2, 2**28), Layer(True, 0)),)).save(path)
    with pytest.raises(InstNormError, match="eps must be"):
        capture(nn.InstanceNorm2d(3, eps=-1e-9), X).save(path)
    with pytest.raises(InstNormError, match="wasn't saved"):
        captured.save(path / "no such folder" / "a")
    assert not list(tmp_path.iterdir())
    captured.save(path)
    monkeypatch.setattr(capture_file, "MAX_BYTES", X.nbytes)
    with pytest.raises(InstNormError, match=r"largest layer is 0.*layers="):
        captured.save(tmp_path / "other")
    with pytest.raises(InstNormError, match="can't be opened"):
        load_capture(tmp_path / "other")


def test_a_file_written_by_the_first_release_opens_whole(reopened):
    """capture(...).save wrote it at commit fd47584. Never write it again."""
    captured = load_capture(Path(__file__).with_name("version_1.safetensors"))
    for opened in captured, reopened(captured):
        assert names(opened) == ["tracked", "plain (call 1)", "plain (call 2)"]
        tracking, unbatched, half = opened.calls
        assert tracking.input.tolist() == [[[1, 3], [10, 30]]]
        assert replayed(tracking).tolist() == [[[0.5, 2.5], [1, -1]]]
        assert (replayed(unbatched).tolist(), replayed(half).tolist()) == ([[-1, 1]], [[[-1, 1]]])
        assert (unbatched.input.dtype, half.input.dtype) == (torch.bfloat16, torch.float16)
        assert (tracking.output, half.layer.training) == (None, True)
    assert len(captured.table()) == 3


def test_a_group_norm_too_large_for_a_file_does_not_keep_the_rest_from_being_saved(reopened):
    large = Call("large", torch.zeros(1).half().expand(1, 2, 2**27 + 1), Layer(), groups=1)
    with pytest.warns(UserWarning, match="1 GroupNorm"):
        opened = reopened(Capture((large, Call("small", X, Layer()))))
    assert (names(opened), list(opened.left_out)) == (["small"], ["large"])


def test_version_1_may_use_the_names_that_version_2_took():
    content = version_1(lambda _, entries: entries[0].update(groups="mine", channels_last=True))
    assert not load_capture(io.BytesIO(content)).calls[0].channels_last


def test_what_could_be_saved_without_outputs_and_group_norms_still_can(tmp_path, monkeypatch):
    model = nn.Sequential(nn.InstanceNorm1d(2), nn.GroupNorm(1, 2), nn.InstanceNorm1d(2))
    captured, path = capture(model, x := normal(1, 2, 10_000)), tmp_path / "model.safetensors"

    def saved(tensors, warning):
        monkeypatch.setattr(capture_file, "MAX_BYTES", int(tensors * x.nbytes))
        with pytest.warns(UserWarning, match=warning):
            captured.save(path)
        opened = load_capture(path)
        return {call.name: call.output is not None for call in opened.calls}, list(opened.left_out)

    assert saved(5.5, "leaves out 2 outputs") == ({"0": True, "1": False, "2": False}, [])
    assert saved(2.1, "4 outputs and 1 GroupNorm") == ({"0": False, "2": False}, ["1"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'groups\\": 3', b'groups\\": 4', "equal groups"),
        (b'groups\\": 3', b'groups\\":[]', "no valid groups"),
        (b'\\"float32\\"', b'\\"float31\\"', "damaged"),
        (b'"model.0"', b'"model.1"', "disagree"),
    ],
)
def test_the_fields_of_version_2_are_checked(tmp_path, old, new, message):
    capture(grouped(3, 6), normal(2, 6, 4)).save(path := tmp_path / "model.safetensors")
    with pytest.raises(InstNormError, match=message):
        load_capture(io.BytesIO(path.read_bytes().replace(old, new)))


@pytest.mark.parametrize("given", [None, b"bytes", io.StringIO("text")])
def test_only_a_path_or_a_binary_file_is_opened(given):
    with pytest.raises(InstNormError, match="takes a path or a binary file"):
        load_capture(given)

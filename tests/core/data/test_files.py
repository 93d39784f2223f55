import argparse
import collections
import datetime
import gzip
import io
import json
import os
import pathlib
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import nibabel
import numpy as np
import onnx
import pytest
import safetensors.torch
import tifffile
import torch
from PIL import Image, ImageFile, ImageOps

from instnorm_core import InstNormError, instance_norm
from instnorm_core.data.axes import Reading, readings, showable
from instnorm_core.data.files import Geometry, TensorFile, entry, load_tensor
from instnorm_core.data.settings import Settings, Source
from instnorm_core.norm.inputs import DTYPES
from instnorm_core.norm.layer import Layer

X = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
T = torch.from_numpy(X)


def noise(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def saved(save, *args, **options):
    save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def pt(content, **options):
    return saved(lambda file: torch.save(content, file, **options))


def picture(image, format, **options):
    return saved(image.save, format, **options)


def nii(voxels, kind=nibabel.Nifti1Image, **options):
    return kind(voxels, np.eye(4), dtype=voxels.dtype, **options).to_bytes()


def tif(pixels, **options):
    return saved(tifffile.imwrite, pixels, **options)


def pb(values):
    return onnx.numpy_helper.from_array(values, "input").SerializeToString()


def png(width, height, bits, colour, rows=b"", **chunks):
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for kind, body in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        chunk = kind.encode() + body
        data += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name: archive.read(name) for name in archive.namelist()}


def read(name, content, key=None):
    """Load a file, and check what holds for every format."""
    file = TensorFile(io.BytesIO(content), name)
    loaded = file.read(key)
    x = loaded.tensor
    assert type(x) is torch.Tensor
    assert x.dtype in DTYPES.values()
    assert (x.is_cpu, x.is_contiguous(), x.requires_grad) == (True, True, False)
    assert sorted(x.shape) == sorted(file.shapes[next(iter(file.shapes)) if key is None else key])
    return loaded


def check(loaded, expected, *notes, atol=1e-7):
    assert loaded.tensor.shape == np.shape(expected)
    np.testing.assert_allclose(loaded.tensor.double(), expected, atol=atol, rtol=0)
    for note in notes:
        assert note in " ".join(loaded.notes)


def chw(pixels, levels=255):
    return np.moveaxis(np.atleast_3d(np.asarray(pixels)), 2, 0)[None] / levels


def refused(name, content, cause, key=None):
    with pytest.raises(InstNormError, match=cause) as error:
        read(name, content, key)
    assert name in str(error.value)


RGB = Image.fromarray(noise(16, 24, 3))
SAMPLES = {
    "x.npy": saved(np.save, X),
    "x.npz": saved(np.savez_compressed, x=X),
    "x.safetensors": safetensors.torch.save({"x": T}),
    "x.pt": pt({"x": T}),
    "legacy.pth": pt(T, _use_new_zipfile_serialization=False),
    "x.png": picture(RGB, "PNG"),
    "x.jpg": picture(RGB, "JPEG"),
    "progressive.jpeg": picture(RGB, "JPEG", progressive=True),
    "x.tif": tif(noise(5, 6, 7)),
    "lzw.tiff": picture(RGB, "TIFF", compression="tiff_lzw", save_all=True, append_images=[RGB]),
    "x.webp": picture(RGB, "WEBP"),
    "x.bmp": picture(RGB, "BMP"),
    "x.pb": pb(X),
    "x.nii": nii(X),
    "x.nii.gz": gzip.compress(nii(X), mtime=0),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_content_decides_the_format_whatever_the_name(name):
    expected = read(name, SAMPLES[name]).tensor
    for other in (*SAMPLES, "last.ckpt", "best.pth.tar", "pytorch_model.bin", "weights", ""):
        assert torch.equal(read(other, SAMPLES[name]).tensor, expected)


def test_the_two_kinds_of_zip_are_told_apart_by_their_members():
    check(read("a", saved(np.savez, **{"train/data/x": X})), X)
    check(read("a", pt({"x.npy": T})), X)
    refused("a.npz", zipped({"photos/cat.png": SAMPLES["x.png"]}), "zip archive.*Unpack")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_path_loads_as_an_upload_does_and_leaves_the_file_alone(name, tmp_path):
    path = tmp_path / f"Mein Modell v1.2 é {name}".upper()
    path.write_bytes(SAMPLES[name])
    x, expected = load_tensor(str(path)), read(name, SAMPLES[name]).tensor
    load_tensor(path).zero_()
    assert path.read_bytes() == SAMPLES[name]
    path.write_bytes(bytes(len(SAMPLES[name])))
    assert torch.equal(x, expected)
    assert instance_norm(x).isfinite().all()


def test_format_libraries_wait_for_their_first_file():
    code = "import sys, instnorm_core.data.files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"nibabel", "tifffile", "imagecodecs", "PIL.Image", "onnx"} & set(modules)


# Arrays


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"])
def test_floats_keep_their_values_and_width(dtype, order):
    x = X.astype(dtype, order=order)
    for name, content in {"a.npy": saved(np.save, x), "a.npz": saved(np.savez, x)}.items():
        loaded = read(name, content)
        check(loaded, x, atol=0)
        assert (loaded.tensor.itemsize, loaded.notes) == (x.itemsize, ())


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (np.array([True, False]), "from bool to float32."),
        (np.array([-32768, 7], ">i2"), "from int16 to float32."),
        (np.array([0, 255], "u1"), "from uint8 to float32."),
        (np.array([-(2**24), 3]), "from int64 to float32."),
        (np.array([-(2**24) - 1, 3], "i4"), "from int32 to float64."),
        (np.array([2**64 - 1, 3], "u8"), "rounds the values past 2^53"),
        (np.array([-(2**63), 3]), "rounds the values past 2^53"),
    ],
)
def test_integers_keep_their_values_and_the_note_says_so(values, note):
    tensor = torch.from_numpy(values.astype(values.dtype.newbyteorder("=")))
    check(read("a.npy", saved(np.save, values)), values.astype(float), note, atol=0)
    check(read("a.pt", pt(tensor)), values.astype(float), note, atol=0)


@pytest.mark.parametrize("shape", [(), (3,), (0, 3), (1, 1, 1, 1, 1, 2)])
def test_any_stored_shape_comes_back(shape):
    check(read("a.npy", saved(np.save, np.ones(shape, int))), np.ones(shape))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (X + 1j, "complex64"),
        (np.array(["a"]), "text"),
        (np.zeros(2, "V2"), "bfloat16"),
        (np.zeros(2, "i4, f4"), "real numbers"),
        (np.array({"x": X}), "pickled"),
    ],
)
def test_what_is_not_real_numbers_is_refused_but_its_neighbours_load(values, cause):
    refused("a.npy", saved(np.save, values), cause)
    archive = saved(np.savez, bad=values, good=X)
    refused("a.npz", archive, cause, key="bad")
    check(read("a.npz", archive, "good"), X)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_narrow_floats_are_exact_and_only_float8_is_widened(dtype):
    x = T.to(dtype)
    for name, content in {"a.pt": pt(x), "a.safetensors": safetensors.torch.save({"x": x})}.items():
        loaded = read(name, content)
        check(loaded, x.double(), atol=0)
        assert loaded.tensor.dtype == (dtype if x.itemsize == 2 else torch.float32)
        assert bool(loaded.notes) == (x.itemsize == 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npz", saved(np.savez, arr_0=X, arr_1=-X)),
        ("a.npy", saved(np.save, X) + saved(np.save, -X)),
        ("a.safetensors", safetensors.torch.save({"arr_0": T, "arr_1": -T})),
        ("a.pt", pt({"arr_0": T, "arr_1": -T, "epoch": 3})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_several_arrays_need_a_key(name, content):
    check(read(name, content, "arr_1"), -X)
    assert read(name, content, "arr_0").name == f"arr_0 in {name}"
    refused(name, content, r"2 arrays\. .*'arr_0' \(2, 3, 4, 5\) and 'arr_1'")
    refused(name, content, "none named 'y'", key="y")


def test_a_key_is_refused_where_there_are_no_names():
    refused("x.npy", SAMPLES["x.npy"], "Leave key out", key="x")


def test_an_array_in_use_is_shared_and_no_two_have_one_token():
    file = TensorFile(io.BytesIO(SAMPLES["x.npz"]), "x.npz")
    assert file.read() is file.read()
    assert len({file.read().token for _ in range(20)}) == 20


def test_a_large_array_is_held_once(tmp_path):
    np.save(tmp_path / "a.npy", x := np.ones(2**22, np.float32))
    for file in (io.BytesIO(saved(np.save, x)), (tmp_path / "a.npy").open("rb")):
        with file:
            tracemalloc.start()
            TensorFile(file, "a.npy").read()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert x.nbytes <= peak < 1.1 * x.nbytes


# torch files


@pytest.mark.parametrize("zip_format", [True, False])
def test_tensors_are_found_at_any_depth(zip_format):
    model = torch.nn.Conv2d(2, 3, 3)
    content = {"model": model.state_dict(), "seen": [(T, None)], 1: T, "1": -T, "lr": 0.1}
    content["itself"] = content
    data = pt(content, _use_new_zipfile_serialization=zip_format)
    keys = ["model/weight", "model/bias", "seen/0/0", "1", "1'"]
    assert list(TensorFile(io.BytesIO(data), "a.pth").shapes) == keys
    check(read("a.pth", data, "model/weight"), model.weight.detach())
    check(read("a.pth", data, "1'"), -X)


@pytest.mark.parametrize(
    "x",
    [
        torch.nn.Parameter(T),
        torch.nn.Parameter(T) * 2,
        T.contiguous(memory_format=torch.channels_last),
        T[1:, :2],
        T[:1].expand(3, -1, -1, -1),
    ],
)
def test_gradients_and_views_are_left_behind(x):
    loaded = read("a.pt", pt(x))
    check(loaded, x.detach(), atol=0)
    assert loaded.tensor.untyped_storage().nbytes() == x.nbytes


def test_a_tensor_saved_on_a_gpu_loads_without_one(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    content = pt(T)
    assert b"cuda:3" in content
    check(read("a.pt", content), X)


@pytest.mark.filterwarnings("ignore")
def test_quantized_tensors_are_dequantized():
    x = torch.quantize_per_channel(
        T, torch.tensor([0.1, 0.2]), torch.tensor([0, 3]), 0, torch.qint8
    )
    check(read("a.pt", pt(x)), x.dequantize(), "Dequantized from qint8")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pt(T.to_sparse()), "to_dense"),
        (lambda: pt(T + 1j), "complex64"),
        (lambda: pt(T.to("meta")), "no values"),
        (lambda: pt({"epoch": 3}), "no arrays"),
        (lambda: pt(torch.nn.InstanceNorm2d(3)), "pickled object, torch.nn.*state_dict"),
        (lambda: pt({"x": T, "e": argparse.FileType()}), "pickled object, argparse.FileType"),
        (lambda: pt(T, pickle_protocol=4), "pickle_protocol"),
        (lambda: pickle.dumps(X), "It is a pickle"),
        (lambda: torch.jit.trace(torch.nn.ReLU(), T).save_to_buffer(), "TorchScript"),
    ],
)
def test_other_torch_content_is_named(make, cause):
    refused("a.pt", make(), cause)


TRAINING_STATE = {
    "best": [np.float64(0.9), np.int32(3), np.bool_(True), np.str_("adam"), np.str_("")],
    "args": argparse.Namespace(data=pathlib.Path("/data"), steps=range(3), mask=-T),
    "paths": [pathlib.PureWindowsPath("C:/runs"), datetime.datetime(2020, 1, 2), b""],
    "others": [np.array(["cat"]), np.array([{}]), np.zeros(2, "i4, f4"), np.datetime64("2020")],
    "by class": {np.int64(7): {pathlib.Path("cat.png"): T}},
    "array": np.asfortranarray(X.astype(">f8")),
    "history": collections.defaultdict(list, loss=[0.5], last=T, none=np.zeros(0)),
    "counts": [collections.defaultdict(kind, a=kind()) for kind in (int, float, dict)],
    "torch": torch.__version__,
    "state_dict": {"x": T},
}


@pytest.mark.parametrize("zip_format", [True, False])
def test_a_checkpoint_opens_with_what_training_scripts_put_in_it(zip_format):
    content = pt(TRAINING_STATE, _use_new_zipfile_serialization=zip_format)
    expected = {"args/mask": -X, "by class/7/cat.png": X, "array": X}
    expected |= {"history/last": X, "history/none": np.zeros(0), "state_dict/x": X}
    assert list(TensorFile(io.BytesIO(content), "a.ckpt").shapes) == list(expected)
    for key, values in expected.items():
        check(read("a.ckpt", content, key), values, atol=0)


def test_a_checkpoint_from_numpy_1_on_windows_opens():
    records = unzipped(pt({"x": T, "loss": np.float32(1), "out": pathlib.PurePosixPath("a")}))
    old = records["archive/data.pkl"].replace(b"numpy._core", b"numpy.core")
    records["archive/data.pkl"] = old.replace(b"PurePosixPath", b"WindowsPath")
    check(read("a.ckpt", zipped(records)), X)


def test_the_program_s_allow_list_is_left_as_it_was_by_any_number_of_threads():
    content = pt(TRAINING_STATE)
    with torch.serialization.safe_globals([argparse.Namespace]), ThreadPoolExecutor(4) as pool:
        before = set(torch.serialization.get_safe_globals())
        for loaded in pool.map(lambda _: read("a.pt", content, "array"), range(12)):
            check(loaded, X)
        assert set(torch.serialization.get_safe_globals()) == before


def test_no_file_runs_code(tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    refused("a.pt", pt(Trap()), "could run code")
    refused("a.pt", pt(Trap(), _use_new_zipfile_serialization=False), "could run code")
    refused("a.pt", pt([T, argparse.Namespace(a=Trap())]), "could run code")
    refused("a.pt", pt([T, np.array([Trap()])]), "could run code")
    refused("a.npy", saved(np.save, np.array([Trap()])), "could run code")
    refused("a.npz", saved(np.savez, np.array([Trap()])), "could run code")
    assert not list(tmp_path.iterdir())


# ONNX tensors


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    "kind",
    ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "UINT8", "BOOL", "FLOAT8E5M2", "INT4"],
)
def test_onnx_tensors_keep_their_values(kind, raw):
    code = getattr(onnx.TensorProto, kind)
    values = abs(2 * X).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    listed = onnx.helper.make_tensor("x", code, X.shape, values.flatten())
    loaded = read("a.pb", pb(values) if raw else listed.SerializeToString())
    check(loaded, values.astype(float), atol=0)
    assert loaded.tensor.itemsize == {"DOUBLE": 8, "FLOAT16": 2, "BFLOAT16": 2}.get(kind, 4)


def test_an_onnx_tensor_may_have_its_sizes_packed():
    content = pb(X).replace(b"\x08\x02\x08\x03\x08\x04\x08\x05", b"\x0a\x04\x02\x03\x04\x05", 1)
    assert content != pb(X)
    check(read("a.pb", content), X)


def test_other_onnx_content_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.tofile("other.bin")
    outside = onnx.numpy_helper.from_array(X)
    onnx.external_data_helper.set_external_data(outside, "other.bin")
    outside.ClearField("raw_data")
    refused("a.pb", outside.SerializeToString(), "another file")
    refused("a.pb", pb(np.array(["a"], object)), "text")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    refused("a.onnx", model.SerializeToString(), "ONNX model")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    refused("x.pb", SAMPLES["x.pb"], r"pip install.*\[onnx\]")


# Images


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_depth_and_its_alpha(channels, dtype):
    pixels = noise(5, 7, channels, dtype=dtype)
    loaded = read("a.png", imagecodecs.png_encode(pixels))
    levels, note = (255, "0 to 1") if dtype == np.uint8 else (1, "from uint16 to float32")
    check(loaded, chw(pixels, levels), note)
    assert loaded.white == np.iinfo(dtype).max / levels
    assert ("Alpha" in " ".join(loaded.notes)) == (channels in (2, 4))


@pytest.mark.parametrize(
    ("content", "channels"),
    [
        (png(2, 1, 1, 0, b"\0\x80"), [[1, 0]]),
        (png(2, 1, 2, 0, b"\0\x70"), [[1 / 3, 1]]),
        (png(2, 1, 4, 0, b"\0\x3f"), [[0.2, 1]]),
        (png(2, 1, 8, 0, b"\0\x33\xff", tRNS=b"\0\x33"), [[0.2, 1], [0, 1]]),
        (png(1, 1, 16, 2, b"\0" + b"\x33" * 6, tRNS=b"\x33" * 6), [[0x3333]] * 3 + [[0]]),
        (png(2, 1, 1, 3, b"\0\x80", PLTE=b"\xff\0\0\0\x33\0"), [[0, 1], [0.2, 0], [0, 0]]),
        (png(1, 1, 8, 3, b"\0\0", PLTE=b"\xff\0\0", tRNS=b"\x33"), [[1], [0], [0], [0.2]]),
        (png(1, 1, 8, 0, b"\0\x33", gAMA=struct.pack(">I", 100_000)), [[0.2]]),
    ],
    ids=["1-bit", "2-bit", "4-bit", "grey key", "RGB key", "palette", "palette alpha", "gamma"],
)
def test_rarer_png_kinds(content, channels):
    check(read("a.png", content), np.array(channels)[None, :, None])


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_an_animation_says_that_one_frame_is_read(format):
    content = picture(RGB, format, save_all=True, append_images=[ImageOps.flip(RGB)], lossless=True)
    check(read("a.png", content), chw(RGB), "first frame")


def test_webp_and_bmp_kinds():
    rgba, indexed = Image.fromarray(noise(5, 7, 4) | 1), RGB.quantize(20)
    check(read("a.webp", picture(rgba, "WEBP", lossless=True)), chw(rgba), "Alpha", "0 to 1")
    check(read("a.bmp", picture(RGB, "BMP")), chw(RGB))
    check(read("a.bmp", picture(RGB.convert("L"), "BMP")), chw(RGB.convert("L")))
    check(read("a.bmp", picture(RGB.convert("1"), "BMP")), chw(RGB.convert("1").convert("L")))
    check(read("a.bmp", picture(indexed, "BMP")), chw(indexed.convert("RGB")), "Palette")


@pytest.mark.parametrize(("format", "name"), [("JPEG", "a.jpg"), ("TIFF", "a.tif")])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_colours_are_those_that_pillow_shows(format, name, mode):
    image = Image.frombytes(mode, (24, 16), noise(16, 24, len(mode)).tobytes())
    content = picture(image, format)
    shown = Image.open(io.BytesIO(content)).convert("L" if mode == "L" else "RGB")
    check(read(name, content), chw(shown), atol=0.51 / 255 if mode == "CMYK" else 1e-7)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = picture(RGB, format, exif=exif)
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert shown.size == ((16, 24) if 5 <= orientation <= 8 else (24, 16))
    check(read(f"a.{format}", content), chw(shown))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_pillows_own_limit_does_not_apply(format, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read(f"a.{format}", picture(RGB, format)).tensor.shape == (1, 3, 16, 24)


def test_a_jpeg_past_pillows_limit_is_not_called_damaged(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    refused("a.jpg", picture(RGB, "JPEG"), "too large.*384 pixels.*limit of 20 pixels. Save")


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw"}, {"byteorder": ">"}, {"bigtiff": True}, {"tile": (16, 16)}],
    ids=str,
)
def test_16_bit_colour_tiff_however_it_is_stored(options):
    pixels = noise(20, 30, 3, dtype=np.uint16)
    planes = np.moveaxis(pixels, 2, 0)
    for stored, planarconfig in ((pixels, "contig"), (planes, "separate")):
        content = tif(stored, photometric="rgb", planarconfig=planarconfig, **options)
        check(read("a.tif", content), chw(pixels, 1), atol=0)


def test_rarer_tiff_kinds():
    grey, signed, wide = noise(5, 7), noise(5, 7, dtype=np.int16), noise(5, 7, dtype=np.uint32)
    colours, rgba = noise(3, 256, dtype=np.uint16), noise(5, 7, 4)
    check(read("a.tif", tif(X[0, 0] * 100)), chw(X[0, 0] * 100, 1), atol=0)
    check(read("a.tif", tif(grey, photometric="miniswhite")), 1 - chw(grey), "inverted")
    check(read("a.tif", picture(Image.fromarray(grey > 99), "TIFF")), chw(grey > 99, 1))
    check(read("a.tif", tif(signed)), chw(signed, 1), "from int16", atol=0)
    check(read("a.tif", tif(wide)), chw(wide, 1), "float64", atol=0)
    twelve = noise(5, 8, dtype=np.uint16) >> 4
    check(read("a.tif", tif(twelve, bitspersample=12)), chw(twelve, 1), atol=0)
    assert read("a.tif", tif(twelve, bitspersample=12)).white == 4095
    check(read("a.tif", tif(grey, colormap=colours)), colours[None, :, grey] / 65535, "Palette")
    indexed = RGB.quantize(20)
    check(read("a.tif", picture(indexed, "TIFF")), chw(indexed.convert("RGB")))
    check(read("a.tif", tif(rgba, photometric="rgb")), chw(rgba), "Alpha")
    flat = np.full((16, 16, 3), [200, 50, 10], np.uint8)
    check(read("a.tif", tif(flat, compression="jpeg")), chw(flat), atol=0.02)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int64", 0, 255), ("int32", 0, 255), ("uint16", 100, 630)]
)
def test_deep_integer_images_keep_their_values_and_normalize_to_a_spread_of_1(dtype, low, high):
    pixels = np.random.default_rng(0).integers(low, high, (20, 21), dtype, endpoint=True)
    loaded = read("a.tif", tif(pixels))
    check(loaded, chw(pixels, 1), atol=0)
    assert instance_norm(loaded.tensor).std(correction=0) == pytest.approx(1, abs=1e-6)


def test_masks_and_deep_images_are_as_tifffile_reads_them():
    deep, inks = noise(5, 7, dtype=np.uint16), noise(5, 7, 4, dtype=np.uint16)
    for content, note in [
        (tif(noise(5, 7) > 99), "0 as white"),
        (tif(deep, photometric="miniswhite"), "0 as white"),
        (tif(deep, colormap=noise(3, 2**16, dtype=np.uint16)), "indices"),
        (tif(inks, photometric="separated"), "SEPARATED"),
    ]:
        check(read("a.tif", content), chw(tifffile.imread(io.BytesIO(content)), 1), note, atol=0)


def test_tiff_stacks_have_channels_first_and_then_depth():
    grey, colour, hyper = noise(5, 6, 7), noise(5, 6, 7, 3), noise(2, 5, 3, 6, 7)
    check(read("a.tif", tif(grey)), grey[None, None] / 255, "5 slices")
    check(read("a.tif", tif(colour)), np.moveaxis(colour, 3, 0)[None] / 255)
    imagej = tif(hyper, imagej=True, metadata={"axes": "TZCYX"})
    check(read("a.tif", imagej), hyper.swapaxes(1, 2).reshape(1, 6, 5, 6, 7) / 255)
    ome = tif(grey, ome=True, metadata={"axes": "CYX"})
    check(read("a.tif", ome), grey[None] / 255)
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in grey:
            writer.write(page)
    check(read("a.tif", file.getvalue()), grey[None, None] / 255)


def test_tiff_pages_of_different_sizes_are_separate_arrays():
    content = picture(RGB, "TIFF", save_all=True, append_images=[other := RGB.resize((5, 9))])
    refused("a.tif", content, "2 arrays")
    check(read("a.tif", content, "1"), chw(other))


def test_a_tiff_cannot_pull_in_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ome = (
        '<?xml version="1.0"?><OME UUID="{}"><Image><Pixels DimensionOrder="XYZCT" Type="uint8" '
        'SizeX="7" SizeY="6" SizeZ="2" SizeC="1" SizeT="1"><TiffData/><TiffData FirstZ="1">'
        '<UUID FileName="other.tif">b</UUID></TiffData></Pixels></Image></OME>'
    )
    for name, uuid in (("a.tif", "a"), ("other.tif", "b")):
        tifffile.imwrite(name, noise(6, 7), description=ome.format(uuid), metadata=None)
    assert tifffile.imread("a.tif")[1].any()
    assert load_tensor("a.tif").shape == (1, 1, 6, 7)
    check(read("a.tif", (tmp_path / "a.tif").read_bytes()), chw(noise(6, 7)), "its own pages")


# Volumes


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("endianness", "<>")
def test_nifti_volumes_are_channels(kind, endianness):
    header = kind.header_class(endianness=endianness)
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark" * 99))
    for name, pack in (("a.nii", bytes), ("a.nii.gz", gzip.compress)):
        check(read(name, pack(nii(X[0], kind, header=header))), X[0][None, None], atol=0)
        for series in (X, X[:, :, :, None]):
            loaded = read(name, pack(nii(series, kind, header=header)))
            check(loaded, np.moveaxis(X, 3, 0)[None], "5 volumes", atol=0)


def test_nifti_integers_keep_their_units():
    voxels = noise(3, 4, 5, dtype=np.int16)
    check(read("a.nii", nii(voxels)), voxels[None, None], "from int16")
    image = nibabel.Nifti1Image(voxels, np.eye(4))
    image.header.set_slope_inter(0.5, -1024)
    check(read("a.nii", image.to_bytes()), voxels[None, None] * 0.5 - 1024, "slope of 0.5")


def test_a_nifti_volume_says_how_it_lies_and_keeps_its_order():
    def geometry(image):
        loaded = read("a.nii", image.to_bytes())
        check(loaded, np.asarray(image.dataobj)[None, None], atol=0)
        return loaded.geometry

    sagittal = np.array([[0, 0, -3, 9], [1, 0, 0, 9], [0, -2, 0, 9], [0, 0, 0, 1]])
    assert geometry(nibabel.Nifti1Image(X[0], sagittal)) == Geometry("AIL", (1, 2, 3))
    assert geometry(nibabel.Nifti2Image(X[0, 0], sagittal)) == Geometry("AI", (1, 2))
    unoriented = nibabel.Nifti1Image(X[0], None)
    unoriented.header.set_zooms((0.5, 0.5, 4))
    assert geometry(unoriented) == Geometry("", (0.5, 0.5, 4))
    unoriented.header["sform_code"] = 1  # With rows of zeros.
    assert geometry(unoriented) is None
    assert read("x.png", SAMPLES["x.png"]).geometry is None


def test_nifti_slices_and_colours():
    check(read("a.nii", nii(X[0, 0])), X[:1, :1])
    colours = noise(3, 4, 5, 3)
    voxels = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    check(read("a.nii", nii(voxels)), np.moveaxis(colours, 3, 0)[None] / 255)


# Limits. None of these files holds the values that it declares, so unpacking it would fail.


def oversized():
    side = 2**14 + 1
    header = {"descr": "|u1", "fortran_order": False, "shape": (side, side)}
    array = saved(np.lib.format.write_array_header_1_0, header)
    volume = nibabel.Nifti1Header()
    volume.set_data_shape((side, side, 1))
    jpeg = bytearray(SAMPLES["x.jpg"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 2**14, 2**13)
    tiff = io.BytesIO(tif(noise(6, 7), compression="zlib", metadata=None))
    with tifffile.TiffFile(tiff) as opened:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            opened.pages[0].tags[tag].overwrite(side)
    records = unzipped(pt(torch.zeros(1).expand(side, side)))
    return {
        "a.npy": array,
        "a.npz": zipped({"x.npy": array}),
        "a.pt": zipped({name: data for name, data in records.items() if "/data/" not in name}),
        "a.png": png(side, side, 1, 0),
        "palette.png": png(2**14, 2**13, 1, 3, PLTE=b"abc"),
        "a.jpg": bytes(jpeg),
        "a.tif": tiff.getvalue(),
        "a.pb": onnx.TensorProto(dims=[side, side], data_type=1).SerializeToString(),
        "a.nii": volume.binaryblock,
        "a.nii.gz": gzip.compress(volume.binaryblock),
    }


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", oversized())
def test_too_many_values_are_refused_from_the_header(name):
    refused(name, oversized()[name], r"up to 2\^28")
    with pytest.raises(InstNormError, match=r"up to 2\^28"):
        TensorFile(io.BytesIO(oversized()[name]), name).peak_bytes()


def large_files():
    floats = np.zeros((1024, 1024, 3), np.float32)
    image, counts = Image.new("RGB", (1024, 1024)), floats.astype(np.int16)
    volume = nibabel.Nifti1Image(counts, np.eye(4))
    volume.header.set_slope_inter(0.5, 1)
    return {
        "floats.npy": lambda: saved(np.save, floats),
        "fortran.npy": lambda: saved(np.save, floats.T),
        "wide.npz": lambda: saved(np.savez_compressed, np.full(floats.shape, 2**30, np.int32)),
        "array.pt": lambda: pt(floats),
        "a.pb": lambda: pb(floats),
        "deep.png": lambda: imagecodecs.png_encode(counts.view(np.uint16)),
        "a.webp": lambda: picture(image, "WEBP", method=0),
        "cmyk.jpg": lambda: picture(image.convert("CMYK"), "JPEG"),
        "palette.tif": lambda: picture(image.convert("P"), "TIFF"),
        "deep.tif": lambda: tif(counts, compression="zlib", photometric="rgb"),
        "scaled.nii.gz": lambda: gzip.compress(volume.to_bytes(), 1),
    }


@pytest.mark.parametrize("name", large_files())
def test_the_header_bounds_the_memory_that_reading_takes(name):
    file = TensorFile(io.BytesIO(large_files()[name]()), name)
    file.read()  # Imports the format's library.
    tracemalloc.start()
    promised = file.peak_bytes()
    unpacked_early = tracemalloc.get_traced_memory()[1]
    file.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert unpacked_early < 10_000
    assert peak <= promised < 6 * peak


def test_large_files_on_disk_are_refused_unread(tmp_path):
    size = 2**28 + 1
    header = json.dumps({"x": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    (path := tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    for length, cause in ((8 + len(header) + size, r"up to 2\^28"), (2**31 + 1, "up to 2 GiB")):
        os.truncate(path, length)
        with pytest.raises(InstNormError, match=cause):
            load_tensor(path)


def test_a_compressed_torch_file_counts_at_its_unpacked_size(monkeypatch):
    content = zipped(unzipped(pt(torch.zeros(100, 100))))
    check(read("a.pt", content), np.zeros((100, 100)))
    monkeypatch.setattr(entry, "MAX_BYTES", 2 * len(content))
    refused("a.pt", content, "unpacks to 40,")


def test_a_compressed_pickle_is_not_unpacked_to_list_its_keys():
    refused("a.pt", zipped(unzipped(pt([T, " " * 2**25]))), "pickle unpacks to 33,")


# Bad files


def test_what_is_no_tensor_is_named():
    refused("a.pt", b"", "empty")
    refused("a.pt", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")
    refused("a.png", b"<!DOCTYPE html><html>", "web page")
    refused("a.npy", b"1.0,2.0\n3.0,4.0\n", "text")
    refused("a.png", picture(RGB, "GIF"), "GIF")
    refused("a.nii", bytes(1000), "truncated or damaged")


def test_other_bad_files_and_paths(tmp_path):
    refused("a.csv", b"1,2", "supported formats are NumPy")
    refused("a.csv", b"BMI,age,height\n21,30,170\n", "text")
    refused("a.nii.gz", gzip.compress(SAMPLES["x.npy"]), "other than a NIfTI")
    refused("a.npz", saved(np.savez), "no arrays")
    refused("a.png", png(2**20, 1, 8, 0, bytes(2**20 + 1)), "pixels a side")
    for path, cause in ((tmp_path / "a.npy", "No such file"), (tmp_path, "open"), (X, "path")):
        with pytest.raises(InstNormError, match=cause):
            load_tensor(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_truncated_file_is_refused_unless_all_of_its_values_are_there(name):
    content, whole = SAMPLES[name], read(name, SAMPLES[name]).tensor
    refused(name, content[: len(content) // 2], "truncated")
    for length in np.random.default_rng(0).integers(1, len(content), 80):
        try:
            x = read(name, content[:length]).tensor
        except InstNormError:
            continue
        assert torch.equal(x, whole), length


STACK = noise(3, 5, 20, 21)
CUTTABLE = {
    "ome.tif": tif(STACK, ome=True, metadata={"axes": "CZYX"}),
    "lzw.tif": picture(RGB, "TIFF", compression="tiff_lzw"),
    "big.tif": tif(STACK[0], bigtiff=True, compression="zlib", tile=(16, 16)),
    "imagej.tif": tif(STACK, imagej=True),
    "one imagej directory.tif": tif(STACK, imagej=True, truncate=True),
    "one directory.tif": tif(STACK, truncate=True),
    "lossless.webp": picture(RGB, "WEBP", lossless=True),
    "palette.bmp": picture(RGB.quantize(20), "BMP"),
}


@pytest.mark.parametrize(("name", "cuts"), [("ome.tif", [100]), ("lzw.tif", range(1, 7))])
def test_a_tiff_that_lacks_only_the_value_of_a_tag_is_refused(name, cuts):
    for cut in cuts:
        refused(name, CUTTABLE[name][:-cut], "truncated")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES | CUTTABLE)
def test_no_cut_changes_a_value_even_where_libraries_are_told_to_carry_on(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = (SAMPLES | CUTTABLE)[name]
    whole = read(name, content).tensor
    for cut in [*range(1, 40), *range(40, len(content), len(content) // 40)]:
        try:
            x = read(name, content[:-cut]).tensor
        except InstNormError:
            continue
        assert torch.equal(x, whole), cut


def damaged(content, rng):
    data = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        # Most structure is near one of the ends.
        at = int(rng.beta(0.4, 0.7) * (len(data) - 1))
        removed, added = [(1, 1), (1, 1), (4, 4), (3, 0), (0, 3)][rng.integers(5)]
        data[at : at + removed] = rng.bytes(added) if rng.random() < 0.7 else b"\xff" * added
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_tensor_or_a_message(name):
    whole, rng, refusals = read(name, SAMPLES[name]).tensor, np.random.default_rng(0), 0
    for _ in range(120):
        try:
            x = read(name, damaged(SAMPLES[name], rng)).tensor
        except InstNormError:
            refusals += 1
            continue
        if name in ("x.npz", "x.png", "x.nii.gz"):  # These carry checksums.
            assert torch.equal(x, whole)
    assert refusals > 20


# Axes


@pytest.mark.parametrize("rank", range(2, 6))
def test_every_reading_normalizes_the_axes_that_it_names(rank):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 5, 6)[:rank])
    loaded = read("a.npy", saved(np.save, x))
    assert len(readings(x.shape)) == (2 if rank in (3, 4) else 1)
    for first in readings(x.shape):
        for last in (False, True):
            reading = Reading(x.shape, first.batched, last)
            letters = reading.axes[1::3]
            spatial = tuple(i for i, letter in enumerate(letters) if letter not in "NC")
            y = (x - x.mean(spatial, keepdims=True)) / x.std(spatial, keepdims=True)
            source = Source(loaded, reading.shape, reading.batched, 0, "float64", "cpu", last)
            case = Settings(source, Layer(eps=0)).case()
            assert case.layout == source.layout
            np.testing.assert_allclose(case.y, np.moveaxis(y, letters.index("C"), first.batched))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((224, 300, 3), True),
        ((8, 224, 300, 3), True),
        ((8, 32, 32, 64), True),
        ((1, 16, 16, 16, 32), True),
        ((2, 3, 4, 4), False),
        ((2, 3, 4), False),
        ((64, 512, 4, 4), False),
        ((8, 64, 64, 64), False),
        ((8, 3, 224, 300), False),
        ((8, 64, 256), False),
    ],
)
def test_which_shapes_look_channels_last(shape, expected):
    assert Reading(shape, batched=True).looks_channels_last == expected


def test_only_arrays_that_fit_a_layout_are_offered():
    unfit = {"bias": (3,), "step": (), "none": (0, 3), "deep": (2,) * 6}
    assert showable(unfit | {"w": (3, 4)}, "a.pt") == ["w"]
    with pytest.raises(InstNormError, match=r"2 to 5 axes.*\(3,\)"):
        showable(unfit, "a.pt")

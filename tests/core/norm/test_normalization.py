import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from instnorm_core import (
    InstNormError,
    compare_with_torch,
    group_stats,
    instance_norm,
    update_running_stats,
)
from instnorm_core.norm.reference import reference
from tests.support import LAYOUTS, NARROW, floats, normal


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_every_layout_agrees_with_torch_and_the_reference(shape, batched, device):
    x = normal(*shape).to(device)
    channels = shape[batched]
    module = getattr(torch.nn, f"InstanceNorm{len(shape) - 1 - batched}d")(channels, affine=True)
    module.load_state_dict({"weight": normal(channels, seed=1), "bias": normal(channels, seed=2)})
    options = {"batched": batched, "weight": floats(module.weight), "bias": floats(module.bias)}
    y = instance_norm(x, **options)
    torch.testing.assert_close(y, module.to(device)(x))
    np.testing.assert_allclose(floats(y), reference(floats(x), **options), atol=2e-6)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, 2, 3, 4], torch.float32, [-1.341635, -0.447212, 0.447212, 1.341635]),
        ([40000, 40001, 40002, 40003], torch.float32, [-1.341635, -0.447212, 0.447212, 1.341635]),
        ([1e6] * 4, torch.float32, [0] * 4),
        ([-2e19, 2e19], torch.float32, [-1, 1]),
        ([0, 0.01], torch.float32, [-0.845154, 0.845154]),
        ([2048, 2050], torch.float16, [-1, 1]),
        ([256, 258], torch.bfloat16, [-1, 1]),
    ],
)
def test_known_values(values, dtype, expected, device):
    y = instance_norm(torch.tensor([values], dtype=dtype, device=device), batched=False)
    np.testing.assert_allclose(floats(y)[0], expected, atol=1e-6)


def test_a_weight_too_large_to_divide_by_the_spread_in_float32():
    x = torch.tensor([[[-0.01, 0.0, 0.01], [5, 5, 5]]], dtype=torch.bfloat16)
    y = instance_norm(x, weight=[1e38, 1e38], eps=1e-12)
    np.testing.assert_allclose(floats(y) / 1e38, [[[-1.2247, 0, 1.2247], [0, 0, 0]]], atol=2**-8)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def in_a_record(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
        read_only,
        in_a_record,
    ],
)
@pytest.mark.filterwarnings("error")
def test_storage_changes_nothing(store, dtype):
    x = normal(2, 3, 4, 5).numpy().astype(dtype)
    awkward = store(x)
    y = instance_norm(awkward)
    assert type(y) is np.ndarray
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, instance_norm(x))
    np.testing.assert_array_equal(awkward, x)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 37, 50, 61), (1, 3, 700, 500)])
def test_a_tensor_keeps_its_dtype_and_comes_back_contiguous(dtype, shape):
    x = normal(*shape, dtype=dtype)
    last = x.to(memory_format=torch.channels_last)
    y = instance_norm(last)
    assert torch.equal(last, x)
    assert y.dtype == dtype
    assert y.is_contiguous()
    assert torch.equal(y, instance_norm(x))


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_group_stats(shape, batched):
    x = normal(*shape).numpy()
    axes = tuple(range(1 + batched, x.ndim))
    stats = group_stats(x, batched=batched)
    assert stats.mean.shape == stats.var.shape == shape[: 1 + batched]
    np.testing.assert_allclose(stats.mean, x.mean(axes, dtype=float), atol=1e-15)
    np.testing.assert_allclose(stats.var, x.var(axes, dtype=float), rtol=1e-12)


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_gradients(shape, batched):
    inputs = [
        normal(*size, seed=seed, dtype=torch.float64).requires_grad_()
        for seed, size in enumerate([shape, [shape[batched]], [shape[batched]]])
    ]

    def layer(x, weight, bias):
        return instance_norm(x, batched=batched, eps=0.01, weight=weight, bias=bias)

    assert torch.autograd.gradcheck(layer, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layer, inputs)
    assert torch.autograd.gradcheck(lambda x: group_stats(x, batched=batched), inputs[:1])


@pytest.mark.parametrize("dtype", NARROW)
def test_gradients_follow_torch_through_an_in_place_step(dtype, device):
    x = normal(2, 3, 8, dtype=dtype).to(device).requires_grad_()
    x.data[0, 0] = 2
    exact = x.detach().cpu().double().requires_grad_()
    dy = normal(2, 3, 8, seed=1, dtype=dtype)
    instance_norm(x, eps=0.01).mul_(2).backward(dy.to(device))
    torch.nn.functional.instance_norm(exact, eps=0.01).mul_(2).backward(dy.double())
    torch.testing.assert_close(x.grad.cpu(), exact.grad.to(dtype))


@pytest.mark.parametrize(("shape", "batched"), [*LAYOUTS, ((2, 5, 300, 200), True)])
def test_channels_last_input_keeps_its_axes(shape, batched, device):
    x = normal(*shape).to(device)
    last = x.movedim(int(batched), -1).contiguous().requires_grad_()
    options = {"batched": batched, "weight": normal(shape[batched], seed=1)}
    y = instance_norm(last, channels_last=True, **options)
    assert y.is_contiguous()
    torch.testing.assert_close(y, instance_norm(x, **options).movedim(int(batched), -1))
    y[..., 0].abs().sum().backward()
    assert last.grad[..., 0].any()
    assert not last.grad[..., 1:].any()
    for function in (group_stats, lambda x, **axes: update_running_stats(None, x, **axes)):
        got = function(last.detach(), batched=batched, channels_last=True)
        torch.testing.assert_close(got, function(x, batched=batched))


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 3), (3,)], [(3,), (2, 3)]], ids=str)
@pytest.mark.parametrize("running", [None, ([1, 2, 3], [4, 5, 6])])
def test_each_sample_can_have_its_own_weight_and_bias(shapes, running, device):
    inputs = [
        normal(*size, seed=seed, dtype=torch.float64).requires_grad_()
        for seed, size in enumerate([(2, 3, 4), *shapes])
    ]

    def adain(x, weight, bias):
        return instance_norm(x, weight=weight, bias=bias, running=running)

    x, weight, bias = (tensor.float().to(device) for tensor in inputs)
    expected = instance_norm(x, running=running) * weight[..., None] + bias[..., None]
    torch.testing.assert_close(adain(x, weight, bias), expected)
    with torch.no_grad():
        torch.testing.assert_close(adain(x, weight, bias), expected)
    assert torch.autograd.gradcheck(adain, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(adain, inputs)


@pytest.mark.parametrize("shape", [(300, 7, 200), (3, 2, 300_000)])
def test_per_sample_parameters_follow_their_groups_across_chunks(shape):
    x, dy = normal(*shape).requires_grad_(), normal(*shape, seed=3)
    weight, bias = (normal(*shape[:2], seed=seed) for seed in (1, 2))
    ours = instance_norm(x, weight=weight, bias=bias)
    theirs = torch.nn.functional.instance_norm(x) * weight[..., None] + bias[..., None]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, dy) for y in (ours, theirs)))


def test_a_parameter_alone_gets_its_gradient():
    bias = torch.zeros(3, requires_grad=True)
    instance_norm(normal(2, 3, 4), bias=bias).sum().backward()
    assert bias.grad.tolist() == [8, 8, 8]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((3, 4)), {}, r"shape \(3, 4\).*batched=False"),
        (np.zeros((1, 1, 2, 2, 2)), {"batched": False}, "batched=True"),
        (np.zeros((1,) * 6), {}, "Reshape"),
        (np.zeros(()), {}, "Reshape"),
        (np.zeros((2, 3, 1, 1)), {}, "at least 2 values"),
        (np.zeros((2, 3, 0)), {}, "at least 2 values"),
        (np.zeros((2, 3, 4)), {"eps": -1e-5}, "eps must be"),
        (np.zeros((2, 3, 4)), {"eps": np.nan}, "eps must be"),
        (np.zeros((2, 3, 4)), {"eps": np.inf}, "eps must be"),
        (np.zeros((2, 3, 4)), {"eps": "small"}, "eps must be"),
        (np.zeros((2, 3, 4)), {"weight": [1, 2]}, r"weight.*\(3,\).*\(2,\)"),
        (np.zeros((2, 3, 4)), {"weight": np.ones((3, 2))}, r"\(3,\).*\(2, 3\).*\(3, 2\)"),
        (np.zeros((2, 3, 4)), {"running": np.ones((2, 2, 3)).tolist()}, r"\(3,\), but"),
        (np.zeros((3, 4)), {"channels_last": True}, r"\(N, L, C\).*shape \(3, 4\)"),
        (np.zeros((2, 3, 4)), {"bias": 1.0}, r"bias.*\(3,\)"),
        (np.zeros((2, 3, 4)), {"bias": "abc"}, "isn't numbers"),
        (np.zeros((2, 1, 4)), {"running": ([0], [-1])}, "negative variance"),
        (np.zeros((2, 1, 4)), {"running": (None, None)}, "untracked"),
        (np.zeros((2, 3, 4), int), {}, "got int64"),
        (np.zeros((2, 3, 4), complex), {}, "got complex128"),
        (np.ma.zeros((2, 3, 4)), {}, "mask"),
        (torch.zeros(2, 3, 4, dtype=torch.bool), {}, "got bool"),
        ([[[1.0, 2.0]]], {}, "got a list"),
    ],
)
def test_bad_input_is_explained(x, options, message):
    with pytest.raises(InstNormError, match=message):
        instance_norm(x, **options)


def test_an_empty_batch_gives_an_empty_result():
    x = np.zeros((0, 3, 4), np.float32)
    assert instance_norm(x, weight=np.ones(3)).shape == (0, 3, 4)
    assert group_stats(x).var.shape == (0, 3)
    assert instance_norm(torch.tensor(x), bias=torch.ones(3, requires_grad=True)).requires_grad


def test_many_threads_at_once():
    inputs = [normal(4, 4, 40_000, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(instance_norm, inputs * 4))
    assert all(map(torch.equal, results, map(instance_norm, inputs * 4)))


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader workers fork on Linux only")
def test_a_forked_worker_does_not_wait_for_threads_it_lacks():
    x = normal(4, 4, 40_000).numpy()
    expected = instance_norm(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(instance_norm, [x]).get(60), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader workers fork on Linux only")
def test_a_forked_worker_keeps_no_tensors_of_past_calls():
    script = """
import os, psutil, numpy as np, torch
from concurrent.futures import ThreadPoolExecutor
from instnorm_core import instance_norm
torch.set_num_threads(2)
x = np.ones((4, 4, 2**16), np.float32)
list(ThreadPoolExecutor(8).map(instance_norm, [x] * 32))
if not os.fork():
    before = psutil.Process().memory_info().rss
    for _ in range(80):
        instance_norm(x.copy())
    print((psutil.Process().memory_info().rss - before) // x.nbytes, flush=True)
    os._exit(0)
os.wait()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert int(run.stdout) < 40  # A leak of each call's input and output would be 160.


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
def test_every_input_can_still_be_resized(dtype):
    x, dy = normal(2, 3, 4, dtype=dtype).clone(), torch.ones(2, 3, 4, dtype=dtype)
    weight, var = torch.ones(3, dtype=dtype), torch.ones(3, dtype=dtype)
    instance_norm(x, weight=weight, running=(weight, var))
    instance_norm(x.detach().requires_grad_(), weight=weight).backward(dy)
    update_running_stats((weight, var), x)
    compare_with_torch(x, weight=weight)
    for tensor in (x, dy, weight, var):
        assert tensor.resize_(1000).shape == (1000,)


def test_a_negated_view_is_read_by_its_values():
    x = torch.complex(normal(2, 3, 4), normal(2, 3, 4, seed=1)).conj().imag
    assert torch.equal(instance_norm(x), instance_norm(x.clone()))
    assert torch.equal(instance_norm(torch._neg_view(x.clone())), -instance_norm(x))


class Foreign:
    """An array of another framework, as JAX and TensorFlow present theirs."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        if self.array is None:
            raise TypeError("Implicit conversion to a NumPy array is not allowed.")
        return read_only(self.array)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_arrays_of_other_frameworks_give_numpy_arrays(wrap, name):
    pytest.importorskip("ml_dtypes")
    x = normal(2, 3, 4, dtype=getattr(torch, name))
    array = floats(x).astype(name)
    y = instance_norm(wrap(array), weight=wrap(array[0, :, 0]))
    assert (type(y), y.dtype) == (np.ndarray, array.dtype)
    np.testing.assert_array_equal(y.astype(float), floats(instance_norm(x, weight=x[0, :, 0])))
    np.testing.assert_array_equal(group_stats(wrap(array)).var, group_stats(x).var)
    assert compare_with_torch(wrap(array)).dtype == name
    with pytest.raises(InstNormError, match="Foreign that NumPy can't convert"):
        instance_norm(Foreign(None))


def test_a_thread_that_outlives_the_main_one():
    script = """
import threading, torch
from instnorm_core import instance_norm
def late():
    threading.main_thread().join()
    torch.set_num_threads(2)
    print(instance_norm(torch.ones(1, 2, 2**18), bias=[1, 2]).mean().item())
threading.Thread(target=late).start()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "1.5\n"


def test_the_core_imports_without_streamlit():
    code = "import sys; sys.modules['streamlit'] = None; import instnorm_core"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("shape", "batched"), [*LAYOUTS, ((2, 3, 1), True)])
def test_running_statistics_give_torch_s_eval_mode(shape, batched, device):
    channels = shape[batched]
    layer = getattr(torch.nn, f"InstanceNorm{len(shape) - 1 - batched}d")
    module = layer(channels, affine=True, track_running_stats=True).eval()
    for seed, values in enumerate([*module.parameters(), module.running_mean, module.running_var]):
        values.data.copy_(normal(channels, seed=seed).exp())
    module.to(device)
    x = normal(*shape).to(device)
    options = {"batched": batched, "weight": module.weight, "bias": module.bias}
    options["running"] = module.running_mean, module.running_var
    with torch.no_grad():
        torch.testing.assert_close(instance_norm(x, **options), module(x))
    gradients = (
        torch.autograd.grad(y.sum(), module.weight)
        for y in (instance_norm(x, **options), module(x))
    )
    torch.testing.assert_close(*gradients)
    assert compare_with_torch(x, **options).verdict == "matches"

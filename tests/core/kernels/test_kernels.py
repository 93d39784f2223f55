"""One set of tests for every kernel, with the float64 reference as the oracle."""

import numpy as np
import pytest
import torch

from instnorm_core.kernels import cpu, portable
from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.norm.reference import reference
from tests.support import NARROW, floats, normal, rounding_units


def run(backend, x, eps=1e-5, weight=None, bias=None):
    kernel, device, _ = backend
    if device == "mps" and x.dtype == torch.float64:
        pytest.skip("Apple GPUs have no float64")
    y = kernel.normalize(x.to(device), x.shape[0] * x.shape[1], eps, weight, bias)
    assert (y.device.type, y.dtype, y.shape) == (device, x.dtype, x.shape)
    return y.cpu()


def hard_rows(dtype, width, rng):
    limits = torch.finfo(dtype)
    noise = rng.standard_normal(width).clip(-4, 4)
    first, last = np.eye(1, width, 0)[0], np.eye(1, width, width - 1)[0]
    big = 2.0 ** int(np.log2(limits.max) - 4)
    rows = [
        noise,
        noise + 0.1 / limits.eps,
        noise * big,
        noise * limits.tiny,
        noise * limits.tiny * limits.eps * 4,
        noise + first * min(big, 1e12),
        np.full(width, 1000.1),
        np.full(width, limits.max),
        big * (1 + last * limits.eps),
        big * (1 + (1 - first) * limits.eps),
        np.sign(noise) * limits.max,
    ]
    return torch.tensor(np.array(rows))[None].to(dtype)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("eps", [1e-5, 0.0])
@pytest.mark.parametrize("width", [2, 7, 100, 5000, CHUNK_VALUES + 3])
def test_hard_input_stays_within_the_bound(backend, dtype, eps, width):
    x = hard_rows(dtype, width, np.random.default_rng(width))
    assert rounding_units(run(backend, x, eps), x, eps=eps) <= backend[2]


@pytest.mark.parametrize("dtype", NARROW)
def test_groups_of_millions_stay_within_the_bound(backend, dtype):
    x = hard_rows(dtype, 3_000_001, np.random.default_rng(1))[:, [1, 5, 8, 9]]
    assert rounding_units(run(backend, x), x) <= backend[2]


@pytest.mark.parametrize("width", [100, 5000, 70_000])
def test_one_spike_on_a_plateau_with_a_bias_that_cancels_it(backend, width):
    rng = np.random.default_rng(width)
    x = torch.tensor(rng.uniform(0, 1, (1, 40, 1))).float().repeat(1, 1, width)
    x[0, :, 0] = torch.tensor(10 ** rng.uniform(1, 4, 40))
    for bias in (None, torch.full((40,), -(width**0.5) / 2)):
        assert rounding_units(run(backend, x, bias=bias), x, bias=bias) <= backend[2]


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_scales_and_parameters(backend, seed):
    rng = np.random.default_rng(seed)
    dtype = NARROW[seed % 3]
    n, c, width = (int(np.exp(rng.uniform(0, top))) for top in (3, 4, 7))
    reach = 2 if dtype == torch.float16 else 15
    scale = 10 ** rng.uniform(-reach, reach, (n, c, 1))
    x = torch.tensor((rng.standard_normal((n, c, width + 1)) + rng.normal(0, 30)) * scale).to(dtype)
    options = {
        "eps": float(rng.choice([0, 1e-8, 1e-5, 1])),
        "weight": 3 * normal(c, seed=seed) if seed % 2 else None,
        "bias": 3 * normal(c, seed=seed + 1) if seed % 4 < 2 else None,
    }
    assert rounding_units(run(backend, x, **options), x, **options) <= backend[2]


@pytest.mark.parametrize(("samples", "width"), [(9, CHUNK_VALUES // 10), (2, CHUNK_VALUES + 9)])
def test_parameters_follow_their_channel_across_chunks(backend, samples, width):
    x = normal(samples, 7, width)
    options = {"weight": normal(7, seed=1), "bias": normal(7, seed=2)}
    assert rounding_units(run(backend, x, **options), x, **options) <= backend[2]


@pytest.mark.parametrize("width", [5, 5000, 2 * CHUNK_VALUES + 1])
@pytest.mark.parametrize("offset", [0, 1e12])
def test_float64_is_as_accurate_as_two_passes(backend, width, offset):
    x = normal(1, 2, width, dtype=torch.float64) + offset
    x[0, 1, 0] += 1e6
    assert rounding_units(run(backend, x), x) <= 8


@pytest.mark.parametrize("power", [-1000, -600, 600, 1000])
@pytest.mark.parametrize("width", [6, CHUNK_VALUES + 6])
def test_float64_survives_squares_out_of_range(backend, power, width):
    x = normal(1, 2, width, dtype=torch.float64)
    x[0, 1, :-3] = 0
    y = run(backend, x * 2.0**power, eps=0.0)
    np.testing.assert_allclose(y, reference(x, eps=0), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
@pytest.mark.parametrize("eps", [1e-5, 0.0])
def test_a_constant_group_gives_the_bias(backend, dtype, eps):
    x = torch.tensor([0.1, 0.0, -60000.0], dtype=dtype)[None, :, None].repeat(1, 1, 7)
    bias = torch.tensor([0.5, -2.0, 3.0])
    expected = bias[None, :, None].expand(1, 3, 7)
    assert (run(backend, x, eps, torch.full((3,), 7.0), bias) == expected).all()
    assert (reference(floats(x), eps=eps, bias=bias) == expected.numpy()).all()


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("width", "at"), [(5, 0), (5, 3), (CHUNK_VALUES + 5, -1)])
def test_a_non_finite_value_spoils_its_own_group_only(backend, dtype, bad, width, at):
    x = normal(1, 3, width, dtype=dtype)
    clean = run(backend, x)
    x[0, 1, at] = bad
    y = run(backend, x)
    assert y[0, 1].isnan().all()
    assert torch.equal(y[0, ::2], clean[0, ::2])


@pytest.mark.parametrize("width", [3, 3000, CHUNK_VALUES * 2 + 9])
def test_moments(backend, width):
    kernel, device, _ = backend
    x = normal(4, width) * torch.tensor([[1e-10], [1], [1], [1e15]])
    x[2] += 1e5
    mean, var = kernel.moments(x.to(device), 4)
    np.testing.assert_allclose(floats(var), floats(x).var(axis=1), rtol=1e-6)
    assert (abs(floats(mean) - floats(x).mean(axis=1)) < 1e-6 * abs(floats(x)).max(axis=1)).all()


@pytest.mark.parametrize("shape", [(3, 4, 5), (9, 7, 9000), (1, 2, CHUNK_VALUES + 9)])
def test_backward_follows_autograd_in_float64(backend, shape):
    kernel, device, _ = backend
    x, dy, weight = normal(*shape) + 1e4, normal(*shape, seed=1), normal(shape[1], seed=2)
    x[0, 0] = 7
    exact, gamma = x.double().requires_grad_(), weight.double().requires_grad_()
    torch.nn.functional.instance_norm(exact, weight=gamma, eps=0.01).backward(dy.double())
    dx, along, total = kernel.backward(x.to(device), dy.to(device), x[..., 0].numel(), 0.01, weight)
    np.testing.assert_allclose(floats(dx), exact.grad, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(floats(along).reshape(shape[:2]).sum(0), gamma.grad, atol=1e-3)
    np.testing.assert_allclose(floats(total).reshape(shape[:2]), floats(dy).sum(2), atol=1e-3)


def test_rescale_uses_the_given_statistics(backend):
    kernel, device, _ = backend
    x = torch.tensor([[1.0, 3.0], [5.0, 8.0]], device=device)
    mean, var, weight = torch.tensor([[1.0, 2.0], [3.0, 8.0], [2.0, -1.0]])
    assert kernel.rescale(x, mean, var, 1.0, weight, None).tolist() == [[0, 2], [-1, -2]]


def test_histogram_gives_every_value_one_slot(backend):
    kernel, device, _ = backend
    x = torch.tensor([[-0.5, 0, 0.99, 1, 3, np.nan], [1e6, 1e6 + 1, 1e6 + 1, np.inf, -np.inf, 0]])
    lines = np.array([0, 1e6]), np.array([1.0, 2.0]), np.array([0, 0.5])
    assert kernel.histogram(x.to(device), *lines, 3).tolist() == [2, 3, 1, 2, 1, 1, 2]


def test_histogram_spans_chunks(backend):
    kernel, device, _ = backend
    x = (normal(2, CHUNK_VALUES + 77) * 8).round() / 8
    counts = kernel.histogram(x.to(device), np.full(2, -8.0), np.full(2, 2.0), np.zeros(2), 32)
    assert counts[1:-3].tolist() == np.histogram(x, 32, (-8, 8))[0].tolist()


@pytest.mark.parametrize("shape", [(8, 100_000), (1, 1_000_000)])
def test_results_do_not_depend_on_the_thread_count(shape, monkeypatch):
    x = normal(*shape, dtype=torch.float64)
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(cpu.normalize(x, shape[0], 1e-5, None, None))
    assert all(torch.equal(results[0], other) for other in results)


def test_the_portable_kernel_keeps_everything_on_the_device():
    x = torch.empty(2, 3, 8, device="meta")
    weight, stats = torch.ones(3), torch.ones(6)
    results = [
        portable.normalize(x, 6, 1e-5, weight, weight),
        portable.rescale(x, stats, stats, 1e-5, weight, weight),
        *portable.moments(x, 6),
    ]
    assert all(result.is_meta for result in results)

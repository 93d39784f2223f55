import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.faults import LISTED, SLIPS, UNLISTED, Implementation
from instnorm_core import InstNormError, instance_norm, verify

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def two_pass(x, detach=lambda mean, var: (mean, var)):
    axes = tuple(range(2, x.ndim))
    mean = x.mean(axes, keepdim=True)
    mean, var = detach(mean, (x - mean).square().mean(axes, keepdim=True))
    return (x - mean) / (var + 1e-5).sqrt()


def with_affine(x, weight, bias):
    return F.instance_norm(x, weight=weight, bias=bias)


def test_torch_passes_in_every_dtype(device):
    dtypes = DTYPES[device == "mps" :]
    for function, affine in ((F.instance_norm, False), (with_affine, True)):
        result = verify(function, dtypes=dtypes, affine=affine, device=device)
        assert result, result
        assert 0 < result.gradients < result.cases


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: F.group_norm(x, x.shape[1]), {}),
        (two_pass, {}),
        (instance_norm, {"dtypes": ["float16", np.float64]}),
        (
            torch.nn.InstanceNorm2d(5, eps=1e-3, affine=True),
            {"dims": 2, "channels": 5, "eps": 1e-3},
        ),
        (lambda x: F.instance_norm(x, eps=0), {"eps": 0, "dims": 1}),
        (
            lambda x, w, b: with_affine(x.movedim(-1, 1), w, b).movedim(1, -1),
            {"channels_last": True, "affine": True},
        ),
        (
            lambda x: (
                (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
            ),
            {"numpy": True, "channels_last": True, "dims": 2},
        ),
        (lambda x: torch.from_numpy(instance_norm(x.numpy())), {"dims": 1}),
    ],
)
def test_correct_functions_pass(function, options):
    result = verify(function, **options)
    assert result, result


FORMS = [(cause, form) for cause, forms in LISTED.items() for form in dict.fromkeys(forms)]


@pytest.mark.parametrize(("cause", "form"), [pair for pair in FORMS if pair[0] != "folded_mean"])
def test_every_listed_fault_is_caught_and_named(cause, form):
    dtype = torch.float16 if cause == "overflow" else torch.float32
    result = verify(Implementation({cause: form}), dims=2, dtypes=dtype, affine=form in SLIPS)
    assert not result
    assert (result.diagnosis.verdict, result.causes) == ("explained", (cause,)), result
    assert result.diagnosis.findings[cause].fix.splitlines()[0] in repr(result)


@pytest.mark.parametrize("form", UNLISTED)
def test_unlisted_faults_are_caught_and_not_misnamed(form):
    result = verify(Implementation({"unlisted": form}), dims=1)
    assert result.failures[0].check == "values"
    assert result.diagnosis.verdict != "explained", result


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 1.2 * gradient


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: two_pass(x, lambda mean, var: (mean.detach(), var)), "treats the mean as"),
        (lambda x: two_pass(x, lambda mean, var: (mean, var.detach())), "treats the variance as"),
        (lambda x: F.instance_norm(ScaledGradient.apply(x)), "gradient of x is off"),
        (
            lambda x: F.instance_norm(x.detach()) + 0 * torch.ones((), requires_grad=True),
            "none reaches x",
        ),
        (
            lambda x: F.instance_norm(x).exp().mul_(0).add_(F.instance_norm(x)),
            "backward pass raised",
        ),
    ],
)
def test_wrong_gradients_are_caught(function, words, dtype):
    wide = torch.promote_types(dtype, torch.float32)
    with torch.no_grad():
        first = verify(lambda x: function(x.to(wide)).to(dtype), dims=1, dtypes=dtype).failures[0]
    assert first.check == "gradient"
    assert words in first.message


def test_wrong_gradients_of_the_parameters_are_caught():
    def function(x, weight, bias):
        return with_affine(x, ScaledGradient.apply(weight), bias)

    assert "gradient of weight" in repr(verify(function, dims=1, affine=True))


def leaky(x):
    """Right, until another sample is far larger."""
    return F.instance_norm(x) * (0.5 if len(x) == 4 and x[1:].mean() > 30 else 1)


@pytest.mark.parametrize(
    ("function", "check", "words"),
    [
        (lambda x: x.copy_(F.instance_norm(x)), "input", "changed x"),
        (lambda x: F.instance_norm(x).flatten(), "shape", "y has shape (10,)"),
        (lambda x: F.instance_norm(x).double(), "dtype", "y is float64"),
        (lambda x: F.instance_norm(x.view(1, -1, x.shape[2])).view(x.shape), "call", "view size"),
        (lambda x: None, "call", "returned NoneType"),
        (leaky, "independence", "other samples"),
    ],
)
def test_each_check_says_what_is_wrong(function, check, words):
    result = verify(function, dims=1)
    assert (bool(result), result.failures[0].check) == (False, check)
    assert words in repr(result)


def test_the_smallest_failure_is_reproducible_and_the_same_every_time(notebook):
    def blocks_of_32(x):
        y = F.instance_norm(x)
        y[:, 32:] = 0
        return y

    result = verify(blocks_of_32)
    assert "many channels, float32 (2, 67, 5)" in repr(result)
    assert repr(result) == repr(verify(blocks_of_32))
    assert not blocks_of_32(*result.failures[0].arguments)[:, 32:].any()
    assert "3 of 51 cases failed" in notebook(result)[0]["text/html"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dims": 4}, "dims"),
        ({"dims": []}, "dims"),
        ({"dtypes": torch.int32}, "dtypes"),
        ({"channels": 0}, "channels"),
        ({"eps": -1}, "eps"),
        ({"device": "nowhere"}, "device"),
        ({"numpy": True, "dtypes": "bfloat16"}, "NumPy"),
    ],
)
def test_impossible_options_are_refused(options, words):
    with pytest.raises(InstNormError, match=words):
        verify(F.instance_norm, **options)


def test_a_probe_corrects_a_cause_that_only_fits_the_smallest_case():
    def sharded(x):  # With two rows, each shard is one row, as with statistics over W alone.
        return torch.cat([F.instance_norm(shard) for shard in x.chunk(2, dim=2)], dim=2)

    assert verify(sharded, dims=2).causes == ("tiles",)


def test_without_eps_constant_groups_are_left_out():
    def plain(x):
        var, mean = torch.var_mean(x, 2, correction=0, keepdim=True)
        return (x - mean) / var.sqrt()

    assert verify(plain, dims=1, eps=0)


def test_a_device_without_values_is_refused():
    with pytest.raises(InstNormError, match="device"):
        verify(F.instance_norm, device="meta")

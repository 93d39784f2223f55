"""Faults as they appear in bug reports, and correct outputs that must not be blamed."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.faults import Implementation
from instnorm_core import diagnose, instance_norm
from instnorm_core.data.photos import photo_batch
from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.rounding import allowance, within_rounding
from instnorm_core.norm.case import Case
from tests.support import normal, varied

norm, onnx = F.instance_norm, Implementation({}, backend="ONNX Runtime")
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
ROUNDING = {"low_precision", "folded_mean"}


def affine(channels, dtype=torch.float32):
    values = np.random.default_rng(0).uniform((0.5, -1), (2, 1), (channels, 2)).T
    return dict(zip(("weight", "bias"), torch.from_numpy(values).to(dtype), strict=True))


def says(x, y, cause, words="", **intended):
    result = diagnose(x, y, **intended)
    assert (result.verdict, result.causes) == ("explained", (cause,)), result
    assert words in result.sentence
    assert not result
    return result


def statistics(x):
    return torch.var_mean(x, tuple(range(2, x.ndim)), correction=0, keepdim=True)


@pytest.mark.parametrize("seed", range(5))
def test_torch_in_bfloat16_is_not_blamed_for_groups_that_share_a_mean(seed):
    x = (10 + normal(4, 3, 224, 224, seed=seed)).bfloat16()
    assert diagnose(x, norm(x)).causes in [(), ("low_precision",)]


def test_a_sum_that_drifts_is_low_precision():
    x = torch.full((1, 4, 256, 256), -53.68)
    lanes = x.numpy().reshape(1, 4, -1, 8).cumsum(2)[:, :, -1]  # As a vectorized loop adds them.
    centred = x - torch.from_numpy(lanes.sum(2) / np.float32(65536))[..., None, None]
    says(x, centred / (centred**2 + 1e-5).sqrt(), "low_precision", "drifts")
    assert diagnose(x, onnx(x)).causes in [(), ("low_precision",)]


def test_constant_groups_with_parameters_show_a_folded_mean():
    x, parameters = torch.full((4, 3, 7), 3.0), affine(3)
    scale = (parameters["weight"] / np.sqrt(1e-5))[:, None]
    says(x, x * scale + (parameters["bias"][:, None] - 3 * scale), "folded_mean", **parameters)
    assert set(diagnose(x, norm(x, **parameters), **parameters).causes) <= {"folded_mean"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("offset", [0, 10, 1000])
@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 8, 4, 4), (3, 4, 5000), (2, 3, 9, 10, 11)])
def test_correct_outputs_get_no_structural_cause(shape, offset, dtype):
    parameters = affine(shape[1], dtype)
    for x in (normal(*shape), varied(*shape), normal(*shape).relu(), torch.zeros(shape)):
        x = (x + offset).to(dtype)
        outputs = [norm(x, **parameters), F.group_norm(x, shape[1], **parameters)]
        outputs += [onnx(x, **parameters)] if dtype in (torch.float32, torch.float16) else []
        for y in outputs:
            result = diagnose(x, y, **parameters)
            assert result or (result.verdict == "explained" and set(result.causes) <= ROUNDING)
            assert within_rounding(x, y, **parameters)
            error = (y.double() - instance_norm(x.double(), **parameters)).abs().flatten(2).amax(2)
            assert (error.flatten().numpy() <= allowance(Case.of(x, **parameters), dtype)).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_unwritten(dtype):
    x, parameters = varied(1, 16, 3, 3).to(dtype), affine(16, dtype)
    y = norm(x, **parameters)
    y[:, 9:] = 0
    where = says(x, y, "unwritten", "63 values of 144 are 0", **parameters).where
    assert (where.samples, where.channels) == ((0,), tuple(range(9, 16)))
    assert "channels 9 to 15" in where.sentence
    for x in (varied(1, 4, 9).to(dtype), varied(3, 4, 5, 6).to(dtype)):
        says(x, x, "unwritten", "y is x itself")
    for filler in (0, np.nan, -7):
        y = norm(x)
        y[..., 4:] = filler
        assert says(x, y, "unwritten").where.positions == (range(5), range(4, 6))


def test_a_blank_output_is_described_and_not_guessed_at():
    x = varied(2, 3, 8)
    assert "y is constant in every group" in diagnose(x, 0 * x).sentence


def test_an_untrained_layer_in_eval_mode_is_named_even_for_one_sample():
    x = varied(1, 4, 9)
    says(
        x,
        torch.nn.InstanceNorm1d(4, track_running_stats=True).eval()(x),
        "running_stats",
        "untrained",
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_padding(dtype):
    x = varied(1, 4, 25).to(dtype)
    says(x, norm(F.pad(x, (0, 15)).double())[..., :25].to(dtype), "padding", "40 values")
    for filler, past in ((0, 0), (0, None), (-11.5, 0)):
        x, y = varied(3, 4, 40).to(dtype), torch.zeros(3, 4, 40, dtype=dtype)
        for n, length in enumerate((40, 25, 12)):
            x[n, :, length:] = filler
            var, mean = statistics(x[n : n + 1, :, :length].double())
            y[n] = (x[n] - mean) / (var + 1e-5).sqrt()
            y[n, :, length:] *= past is None
        says(x, y, "padding", "40, 25 and 12")


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiles(dtype):
    x = varied(1, 3, 16, 16).to(dtype)
    says(x, torch.cat([norm(half) for half in x.chunk(2, 3)], 3), "tiles", "1 × 2 tiles")
    rows = [torch.cat([norm(tile) for tile in row.split(7, 3)], 3) for row in x.split(6, 2)]
    says(x, torch.cat(rows, 2), "tiles", "3 × 3 tiles, the first of 6 × 7")


def test_tiles_that_overlap():
    x = varied(2, 3, 12, 40)
    y = torch.cat([norm(x[..., :24])[..., :20], norm(x[..., 16:])[..., 4:]], 3)
    says(x, y, "tiles", "with 4 more on every side")


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_order(dtype):
    x = varied(2, 4, 6, 6).to(dtype)
    says(x, norm(x.permute(0, 2, 3, 1).reshape(x.shape)), "memory_order", "stored as NHWC")
    says(x, norm(x).mT, "memory_order", "NCWH")
    x = varied(2, 4, 3, 5, 6).to(dtype)
    says(x, norm(x).permute(4, 3, 2, 1, 0).reshape(x.shape), "memory_order", "WHDCN")


@pytest.mark.parametrize("dtype", DTYPES)
def test_formula(dtype):
    x = (varied(1, 4, 8, 8) * torch.tensor([1, 0.01, 3, 0.02]).view(4, 1, 1)).to(dtype)
    var, mean = statistics(x.double())
    for y, words in (
        ((x - mean) / (var + 1e-5), "divided by the variance"),
        ((x - mean) / var.clamp(min=1e-5).sqrt(), "floor"),
        (x / (var + 1e-5).sqrt(), "mean isn't subtracted"),
    ):
        says(x, y.to(dtype), "formula", words)


def test_a_floor_that_no_group_reaches_looks_like_no_eps():
    x = varied(2, 4, 8, 8) / 5
    var, mean = statistics(x.double())
    result = diagnose(x, ((x - mean) / var.clamp(min=1e-5).sqrt()).float())
    assert (result.verdict, result.causes) == ("ambiguous", ("eps", "formula"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_activation(dtype):
    x = varied(2, 4, 8, 8).to(dtype)
    for activation, words in (
        (F.relu, "A ReLU"),
        (F.leaky_relu, "slope 0.01"),
        (F.silu, "SiLU"),
        (torch.tanh, "tanh"),
        (F.hardtanh, "clamped to between -1 and 1"),
    ):
        says(x, activation(norm(x)), "activation", words)


@pytest.mark.parametrize("x_was_float", [False, True])
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized(x_was_float):
    x = varied(1, 4, 4, 6, 6)
    codes = torch.quantize_per_tensor(x, 0.02, 128, torch.quint8)
    y = torch.ops.quantized.instance_norm(codes, None, None, 1e-5, 1 / 32, 128).dequantize()
    says(x if x_was_float else codes.dequantize(), y, "quantized", "steps of 0.0312")


@pytest.mark.parametrize("dtype", DTYPES)
def test_affine_says_which_slip(dtype):
    x, parameters = varied(2, 3, 4, 5).to(dtype), affine(3, dtype)
    plain, (weight, bias) = norm(x), (part.view(-1, 1, 1) for part in parameters.values())
    along = torch.arange(4) % 3
    for y, words in (
        (torch.cat([plain[:1] * weight + bias, plain[1:]]), "reach sample 0 alone"),
        (plain * weight[along, 0] + bias[along, 0], "run along H"),
        ((plain * weight + bias) * weight + bias, "applied twice"),
        (plain * (1 + weight) + bias, "1 + γ"),
    ):
        says(x, y, "affine", words, **parameters)


def test_parameters_for_each_sample():
    x, weight, bias = varied(3, 4, 20), normal(3, 4, seed=5), normal(3, 4, seed=6)
    intended = {"weight": weight, "bias": bias}
    assert diagnose(x, norm(x) * weight[..., None] + bias[..., None], **intended)
    says(x, norm(x, eps=1e-3) * weight[..., None] + bias[..., None], "eps", **intended)
    says(x, norm(x, weight=weight[0], bias=bias[0]), "affine", "first sample's", **intended)


@pytest.mark.parametrize("seed", range(8))
def test_a_negative_one_pass_variance_is_evidence(seed):
    x = normal(2, 4, 32, 32, seed=seed) + 1e4
    mean = x.mean((2, 3), keepdim=True)
    y = (x - mean) / (x.square().mean((2, 3), keepdim=True) - mean.square() + 1e-5).sqrt()
    assert says(x, y, "one_pass_variance").where.nans == y.isnan().sum()


@pytest.mark.parametrize("x", [normal(1, 4, 128, 128) + 4, varied(1, 4, 128, 128) + 4])
def test_both_sums_overflow_float16(x):
    x = x.half()
    mean, square = (part.sum((2, 3), keepdim=True) / 16384 for part in (x, x * x))
    says(x, (x - mean) / (square - mean * mean + 1e-5).sqrt(), "overflow", "float16")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_one_pass_variance_in_16_bits_is_told_from_any_other_gain(dtype):
    x = (normal(2, 8, 500) + 8).to(dtype)
    mean = x.mean(2, keepdim=True)
    y = (x - mean) / ((x * x).mean(2, keepdim=True) - mean * mean + 1e-5).sqrt()
    says(x, y, "one_pass_variance")
    gain = 1 + 0.1 * normal(2, 8, 1, seed=1, dtype=dtype)
    assert diagnose(x, norm(x) * gain).verdict != "explained"


def test_an_output_too_large_for_its_dtype_is_an_overflow():
    x, weight = varied(2, 3, 50).half(), torch.tensor([1, 5e4, 2])
    result = says(x, norm(x.float(), weight=weight).half(), "overflow", "output", weight=weight)
    assert f"{result.where.infinities} infinite values" in repr(result)


@pytest.mark.parametrize("batched", [True, False])
def test_channels_last_as_intended(batched):
    x, parameters = varied(3, 4, 6, 5), affine(4)
    options = {"channels_last": True, "batched": batched, **parameters}

    def given(tensor):
        return (tensor if batched else tensor[0]).movedim(int(batched), -1).numpy()

    assert diagnose(given(x), given(norm(x, **parameters)), **options)
    says(given(x), given(norm(x, eps=1e-3, **parameters)), "eps", **options)
    says(given(x), given(norm(x, **parameters).relu()), "activation", **options)
    says(given(x), given(norm(x, **parameters).mT.reshape(x.shape)), "memory_order", **options)
    first = norm(x, **parameters)
    says(given(x), first if batched else first[0], "channels_last", "channels first", **options)


def test_a_channels_last_x_that_was_not_declared_gets_the_hint():
    x = varied(3, 4, 6, 5)
    result = says(x.movedim(1, -1), norm(x).movedim(1, -1), "channels_last")
    assert "pass channels_last=True" in result.findings["channels_last"].fix


def test_one_sample_with_free_lines_says_what_was_measured():
    x = varied(1, 4, 50)
    centred = x - x.median(2, keepdim=True).values
    result = diagnose(x, centred / centred.abs().mean(2, keepdim=True))
    assert result.verdict == "ambiguous"
    assert "other faults would look the same" in result.sentence
    n, c = 0, int(result.where.group.rpartition("=")[2])
    assert result.where.implied.mean == pytest.approx(x[n, c].median().item(), abs=1e-6)
    assert result.where.implied.std == pytest.approx(centred[n, c].abs().mean().item(), rel=1e-3)
    assert result.where.true == pytest.approx((x[n, c].numpy().mean(), x[n, c].numpy().std()))


def test_unexplained_still_says_where():
    x = varied(4, 6, 10, 12)
    y = norm(x)
    y[2, 3:5, 7:, :2] = normal(2, 3, 2) + 5
    y[2, 4, 8, 1] = np.nan
    result = diagnose(x, y)
    assert result.verdict == "unexplained"
    assert result.where.sentence.startswith(
        "y is wrong in 12 of 2,880 values: in sample 2 and channels 3 to 4, at H = 7 to 9 and "
        "W = 0 to 1. y has 1 NaN value."
    )


def test_an_unbiased_variance_shows_in_a_large_image():
    x = varied(2, 4, 256, 256)
    var, mean = torch.var_mean(x, (2, 3), keepdim=True)
    says(x, (x - mean) / (var + 1e-5).sqrt(), "unbiased_variance")


def test_a_small_eps_shows_through_the_drift_that_a_photo_allows():
    x = photo_batch(["chelsea"])
    says(x, norm(x, eps=1e-6), "eps", "1e-6")


def test_sums_that_add_one_value_after_another_are_rounding():
    x = (normal(1, 300, 300, 4) + 1).relu().numpy()
    y = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    assert set(diagnose(x, y, channels_last=True).causes) <= {"low_precision"}


def test_sums_that_are_kept_in_float16_stop_growing():
    x = np.random.default_rng(0).random((4, 4, 16384)).astype(np.float16)
    centred = x - x.cumsum(2)[..., -1:] / np.float16(16384)
    var = (centred * centred).cumsum(2)[..., -1:] / np.float16(16384)
    says(x, centred / np.sqrt(var + 1e-5), "low_precision", "stopped growing")


def test_a_nan_that_y_has_lost_is_no_rounding():
    x = varied(2, 3, 20)
    y = norm(x)
    x[0, 1, 5] = y[0, 1, 5] = np.nan
    assert diagnose(x, y).verdict == "unexplained"
    assert not within_rounding(x, y)
    assert within_rounding(x, norm(x))


def test_the_tensors_stay_resizable_and_the_result_draws_itself(notebook):
    x = varied(2, 3, 8, 8)
    y = norm(x).relu()
    outputs = notebook(diagnose(x, y))
    assert "ReLU" in outputs[0]["text/html"]
    assert sum("application/vnd.plotly.v1+json" in output for output in outputs) == 4
    assert x.resize_(1000).numel() == y.resize_(1000).numel()


@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_unlisted_fault_is_not_called_another_weight(seed):
    x = normal(2, 3, 30, 30, seed=seed)
    var, mean = statistics(x)
    for y in ((x - mean) / (var - 1e-5).sqrt(), (x - mean) * (var.rsqrt() + 1e-3)):
        assert diagnose(x, y).verdict in ("ambiguous", "unexplained")
    says(x, 1.05 * norm(x), "affine", "γ is 1.05")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_parameters_from_a_16_bit_checkpoint_are_named(dtype):
    x, parameters = varied(2, 6, 9, 7), affine(6)
    y = norm(x, **{name: part.to(dtype).float() for name, part in parameters.items()})
    says(x, y, "affine", f"rounded to {str(dtype).removeprefix('torch.')}", **parameters)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", range(3, 8))
def test_a_variance_shared_by_the_batch_is_not_called_a_huge_eps(dtype, channels):
    x = varied(2, channels, 13, 21).to(dtype)
    var, mean = statistics(x.double())
    y = ((x - mean) / (var.mean(0) + 1e-5).sqrt()).to(dtype)
    assert "eps" not in diagnose(x, y).causes


@pytest.mark.parametrize("seed", range(3))
def test_a_straight_line_is_not_called_a_sigmoid(seed):
    x = normal(2, 6, 9, 35, seed=seed).add(1).bfloat16()
    low, high = x.float().amin((2, 3), keepdim=True), x.float().amax((2, 3), keepdim=True)
    assert "activation" not in diagnose(x, ((x - low) / (high - low)).bfloat16()).causes
    says(x, norm(x).sigmoid(), "activation", "sigmoid")


def test_nans_that_were_replaced_by_zeros_are_not_called_unwritten():
    x = varied(2, 3, 6, 7)
    x[0, 0, 0, 0], x[1, 1, 0, 0] = np.nan, np.inf
    result = diagnose(x, norm(x).nan_to_num())
    assert (result.verdict, result.where.channels) == ("unexplained", (0, 1))


def test_an_eps_that_float16_cannot_hold_has_a_fix_that_works():
    class Port(torch.nn.Module):
        def forward(self, x):
            var, mean = statistics(x)
            return (x - mean) / (var + 1e-8).sqrt()

    x = varied(2, 3, 6, 7).half()
    x[:, 1] = 2
    result = diagnose(x, Port()(x), eps=1e-8)
    assert result.verdict == "ambiguous"
    scope = {"norm": Port(), "x": x}
    exec(result.findings["low_precision"].fix, scope)
    assert diagnose(x, scope["y"], eps=1e-8)


@pytest.mark.parametrize(
    ("y", "words"), [(None, "y must be an array"), (torch.ones(2, 3, 5, device="meta"), "meta")]
)
def test_a_y_without_values_is_refused(y, words):
    with pytest.raises(InstNormError, match=words):
        diagnose(varied(2, 3, 5), y)


def test_an_eps_of_many_digits_does_not_explain_one_group():
    x = 0.2 * normal(1, 1, 125).double()
    fitted = norm(x, eps=0.017577)  # Any gain under 1 gives the output of some ε.
    assert diagnose(x, fitted).verdict == "ambiguous"
    says(x, norm(x, eps=1e-3), "eps")
    x = torch.cat([x, 2 * x], 1)  # A second variance tests it.
    says(x, norm(x, eps=0.017577), "eps")


def test_one_group_in_16_bits_does_not_prove_a_rare_formula():
    x = (83 + 8 * normal(1, 1, 16)).half()
    y = norm(x.float()) / 4  # The range of 16 values is about 4σ too.
    assert diagnose(x, y.half()).verdict == "ambiguous"
    says(x.float(), y, "formula", "summed")


def test_fixed_statistics_near_the_first_samples_are_not_two_other_causes():
    scale, shift = torch.tensor([[6, 3, 12], [0, -4.5, 9]]).view(2, 3, 1, 1, 1)
    x = (scale * normal(3, 1, 32, 32) + shift).bfloat16()
    var, mean = statistics(x[:1].float())
    assert diagnose(x, ((x - mean) / (var + 17).sqrt()).bfloat16()).verdict == "ambiguous"


@pytest.mark.parametrize("seed", range(20))
def test_fitted_parameters_do_not_explain_a_small_residual_in_a_few_bfloat16_groups(seed):
    x = (0.015 * (normal(2, 6, 8, seed=seed) + 1.5 * normal(2, 6, 1, seed=seed + 99))).bfloat16()
    result = diagnose(x, (norm(x.float()) + x).bfloat16())
    assert result.verdict != "explained" or "affine" not in result.causes, result


def test_a_small_output_in_bfloat16_is_not_quantized():
    x = (0.0045 * normal(1, 1, 224) - 0.015).bfloat16()
    var, mean = statistics(x)
    y = (x - mean) * (1 / (var + 0.025).sqrt())
    assert "quantized" not in diagnose(x.float(), y.float()).causes


def test_layer_norm_with_parameters_along_the_last_axis_is_not_channels_last():
    x, intended = varied(3, 4, 8), affine(4)
    weight, bias = (part.repeat(2) for part in intended.values())
    y = F.layer_norm(x, (4, 8)) * weight + bias
    result = diagnose(x, y, **intended)
    assert (result.verdict, result.causes) == ("explained", ("wrong_axes", "affine"))
    assert diagnose(x, y).verdict == "ambiguous"  # With unknown ones, both accounts give this y.


def test_x_itself_with_its_axes_swapped_is_not_running_statistics():
    x = varied(8, 16, 16)
    result = diagnose(x, x.mT.contiguous())
    assert result.verdict != "explained" or result.causes == ("channels_last", "unwritten"), result


def test_an_unusual_eps_is_fitted_beside_an_activation_only_where_variances_test_it():
    x = normal(2, 4, 32, 32)
    spread = x * torch.tensor([0.5, 1, 2, 4]).view(4, 1, 1)
    result = diagnose(spread, norm(spread, eps=0.037).relu())
    assert (result.verdict, result.causes) == ("explained", ("eps", "activation"))
    assert "0.037" in result.sentence
    x = norm(x)  # With equal variances, any gain under 1 gives the output of an ε.
    y = 0.998 * norm(x).relu()
    assert "eps" not in diagnose(x, y).causes


@pytest.mark.parametrize("eps", [1e-6, 1e-8])
def test_a_small_eps_is_tried_beside_a_slip_of_the_parameters(eps):
    x, intended = 0.01 * varied(3, 3, 100), affine(3)
    y = norm(x, eps=eps)
    y[0] = y[0] * intended["weight"][:, None] + intended["bias"][:, None]
    result = diagnose(x, y, **intended)
    assert (result.verdict, result.causes) == ("explained", ("eps", "affine")), result


def test_eps_outside_the_root_is_found_beside_parameters_along_an_axis():
    x, intended = 0.003 * varied(8, 3, 99), affine(3)
    var, mean = statistics(x)
    weight, bias = (part.repeat(33) for part in intended.values())
    result = diagnose(x, (x - mean) / (var.sqrt() + 1e-5) * weight + bias, **intended)
    assert (result.verdict, result.causes) == ("explained", ("eps_outside_sqrt", "affine")), result

import re

import numpy as np
import pytest
import torch

from instnorm_core import InstNormError, compare_with_torch, instance_norm
from instnorm_core.data.generated import generate
from instnorm_core.features.match.agreement import agreement
from instnorm_core.features.match.snippet import snippet
from instnorm_core.features.match.sweep import SWEEP_VALUES, SWEEPS, Sweep, sweep
from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.measure.error_loops import UNIT_EDGES
from instnorm_core.measure.errors import differences
from instnorm_core.measure.exports import TENSORS_FILE, tensors_file
from instnorm_core.measure.non_finite import non_finite
from instnorm_core.norm.case import Case
from instnorm_core.norm.layout import layout_of
from instnorm_core.norm.reference import reference
from tests.support import LAYOUTS, NARROW, floats, normal, rounding_units


@pytest.fixture
def verdict_if(monkeypatch):
    """The report if torch's output were some other tensor, since its errors vary by processor."""

    def judge(x, theirs):
        monkeypatch.setattr(Case, "torch_y", theirs)
        return compare_with_torch(x)

    return judge


@pytest.mark.parametrize(("shape", "batched"), LAYOUTS)
def test_ordinary_input_matches(shape, batched, device):
    report = compare_with_torch(
        normal(*shape).to(device), batched=batched, bias=np.ones(shape[batched])
    )
    assert report.verdict == "matches"
    assert f"InstanceNorm{len(shape) - 1 - batched}d" in str(report)
    assert f"{shape}, float32, on {device}" in str(report)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("shape", [(50, 30, 3), (2, 3, 3000), (1, 2, CHUNK_VALUES + 50)])
def test_differences_equal_the_plain_computation(dtype, shape):
    x = normal(*shape, dtype=dtype) + 3
    options = {"weight": normal(shape[1], seed=1), "bias": normal(shape[1], seed=2)}
    case = Case.of(x, **options)
    theirs = (case.y * (1 + 3 * torch.finfo(dtype).eps * normal(*shape, seed=3) ** 3)).to(dtype)
    exact = reference(floats(x), **options)
    between, ours, other = differences(case, theirs)
    for difference, a, b in (
        (between, case.y, floats(theirs)),
        (ours, case.y, exact),
        (other, theirs, exact),
    ):
        error = abs(floats(a) - b)
        assert (difference.largest, difference.mean) == pytest.approx(
            (error.max(), error.mean()), rel=1e-5
        )
        assert error[difference.worst_index] == pytest.approx(error.max(), rel=1e-5)
        assert difference.identical == pytest.approx(
            (a == torch.tensor(b).to(dtype)).numpy().mean(), abs=1e-4
        )
        assert difference.unit_counts.sum() == x.numel()
        assert np.flatnonzero(difference.unit_counts)[-1] == np.searchsorted(
            UNIT_EDGES, difference.units
        )
    assert other.units == pytest.approx(rounding_units(theirs, x, **options), rel=1e-5)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float64])
def test_matching_means_assert_close(dtype, verdict_if):
    x = normal(2, 3, 50, dtype=dtype)
    seen = set()
    for error in np.logspace(-9, -1, 33):
        theirs = instance_norm(x) * (1 + error)
        try:
            torch.testing.assert_close(instance_norm(x), theirs)
            close = True
        except AssertionError:
            close = False
        assert (verdict_if(x, theirs).verdict == "matches") == close
        seen.add(close)
    assert seen == {True, False}


def test_nan_equals_nan_but_nothing_else(verdict_if):
    x = normal(1, 2, 4)
    x[0, 0, 0] = np.nan
    assert compare_with_torch(x).verdict == "matches"
    report = verdict_if(x, instance_norm(x).nan_to_num(0))
    assert (report.verdict, report.torch_vs_reference.largest) == ("differs", np.inf)


def test_cancellation_is_called_rounding(verdict_if):
    x = torch.tensor([[[40000.0, 40001, 40002, 40003]]])
    report = verdict_if(x, instance_norm(x) + 6e-4)
    assert report.verdict == "torch_rounding"
    assert "x·α + β" in report.reason


def test_overflow_and_unknown_errors_are_not_called_rounding(verdict_if):
    for size, cause in ((2e19, "overflows"), (1.0, "rounding doesn't explain")):
        report = verdict_if(torch.tensor([[[-size, size]]]), torch.zeros(1, 1, 2))
        assert report.verdict == "differs"
        assert cause in report.reason


def test_our_own_error_would_be_admitted(monkeypatch):
    x = normal(1, 2, 8)
    monkeypatch.setattr(Case, "y", instance_norm(x) + 0.01)
    assert "beyond our own bound" in compare_with_torch(x).reason


def test_float64_beyond_the_range_of_squares_has_a_reference():
    assert (
        compare_with_torch(normal(1, 2, 9, dtype=torch.float64) * 1e200).ours_vs_reference.units < 8
    )


def test_an_empty_batch_is_refused():
    with pytest.raises(InstNormError, match="empty"):
        compare_with_torch(np.zeros((0, 3, 4)))


@pytest.mark.parametrize("over", SWEEPS)
def test_a_sweep_uses_a_labelled_sample_and_we_stay_exact(over):
    result = sweep(Case.of(normal(8, 8, 5000)), over)
    assert f"sample of {SWEEP_VALUES:,} of the 320,000" in result.sample
    assert 0 < result.ours.max() <= 1


def test_a_sweep_names_outputs_that_are_not_finite():
    settings, fine = np.array([1.0, 10]), np.array([0.3, 0.5])
    sentence = Sweep("scale", settings, fine, np.array([2, np.inf]), "").sentence
    assert "torch wrongly gives NaN or infinite values, first at scale 10." in sentence
    assert "1 NaN value" in sweep(Case.of(torch.tensor([[[1, np.nan]]])), "ε").sample


def test_only_a_match_is_true(verdict_if):
    x = torch.tensor([[[40000.0, 40001, 40002, 40003]]])
    reports = [verdict_if(x, instance_norm(x) + error) for error in (0, 6e-4, 1)]
    assert {report.verdict: bool(report) for report in reports} == {
        "matches": True,
        "torch_rounding": False,
        "differs": False,
    }


def with_nan_and_infinity():
    x = normal(2, 3, 8, 8)
    x[0, 0, 0, 0], x[1, 2, 3, 3] = np.nan, np.inf
    return x


def test_a_match_names_what_is_not_finite():
    report = compare_with_torch(with_nan_and_infinity())
    assert "but not all of it is finite" in report.sentence
    assert report.reason.startswith("The 256 finite values are within")
    assert report.reason.endswith(
        "Both outputs have 128 NaN values. "
        "The layer was given 1 NaN value and 1 infinite value in the input."
    )
    assert "nothing to compare" in compare_with_torch(normal(1, 1, 4), weight=[np.nan]).reason
    assert not compare_with_torch(normal(1, 1, 4)).non_finite


def test_an_infinite_output_is_an_overflow_only_if_no_infinity_went_in():
    x = with_nan_and_infinity().half()
    assert "overflows float16" in compare_with_torch(x, weight=[5e4] * 3).non_finite
    assert "overflows" not in compare_with_torch(x, bias=[np.inf] * 3).non_finite
    assert "overflows" not in compare_with_torch(x, running=([0] * 3, [1] * 3)).non_finite


def test_nan_on_torch_s_side_alone_is_counted(verdict_if):
    x = normal(1, 2, 4)
    theirs = instance_norm(x).index_fill(1, torch.tensor(1), np.nan)
    assert "torch's output has 4 NaN values, and ours has none." in verdict_if(x, theirs).reason


@pytest.mark.parametrize(
    ("dtype", "options", "named"),
    [
        (torch.float16, {"running": ([0] * 3, [1e5] * 3)}, "variance, 100,000, overflows float16"),
        (torch.float16, {"weight": [5e4] * 3}, "overflows float16, whose largest value is 65,504"),
        (torch.float16, {"weight": [1e38] * 3}, "overflows float"),
        (torch.bfloat16, {"weight": [1e38] * 3}, "γ / √(σ² + ε) overflows float32"),
        (torch.float32, {"weight": [1e38] * 3}, "γ / √(σ² + ε) overflows float32"),
        (torch.float32, {"weight": [1e39] * 3}, "overflows float32"),
    ],
)
def test_overflows_are_named(dtype, options, named):
    reason = compare_with_torch(generated("varied groups", dtype), **options).reason
    assert named in reason
    assert not re.search("Please report|doesn't explain", reason)


def test_torch_s_module_has_the_parameters_that_the_user_s_would():
    x = generated("large offset", torch.float16)
    for weight, dtype in (([1] * 3, "float16"), (torch.ones(3), "float32")):
        module = torch.nn.InstanceNorm2d(3, affine=True, dtype=getattr(torch, dtype))
        report = compare_with_torch(x, weight=weight)
        error = abs(floats(module(x)) - reference(floats(x))).max()
        assert report.torch_vs_reference.largest == pytest.approx(error)
        assert f"holds its parameters in {dtype}." in str(report)
        assert (
            sweep(Case.of(x, weight=weight), "ε").torch.max() >= report.torch_vs_reference.units / 2
        )


def generated(kind, dtype, side=4):
    return generate(kind, layout_of((2, 3, side, side)), 0, dtype)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (normal(2, 3, 4, 4), {}),
        (normal(2, 5, 6).bfloat16(), {"batched": False, "eps": 0, "weight": [0.1, 2]}),
        (normal(2, 2, 1), {"running": ([1, 2], [0.5, 3])}),
        (normal(2, 40, 2, 3, 4).half(), {"bias": np.arange(40) / 3}),
        (normal(2, 3, 5), {"weight": normal(2, 3), "running": ([0, 1, 2], [1, 2, 3])}),
        (generated("large offset", torch.float16), {"weight": torch.ones(3)}),
        (with_nan_and_infinity(), {}),
        (generated("large offset", torch.float32), {}),
        (generated("large offset", torch.float64), {}),
        (generated("large offset", torch.float16), {"weight": [1] * 3}),
        (generated("constant channels", torch.float16), {"eps": 1e-12}),
        (generated("outliers", torch.float16, 64), {}),
        (generated("varied groups", torch.float16), {"weight": [5e4] * 3}),
        (generated("varied groups", torch.bfloat16), {"weight": [1e38] * 3}),
    ],
)
def test_the_snippet_repeats_the_page_s_comparison(x, options, tmp_path, monkeypatch, capsys):
    case = Case.of(x, **options)
    monkeypatch.chdir(tmp_path)
    (tmp_path / TENSORS_FILE).write_bytes(tensors_file(case).getvalue())
    with np.errstate():
        exec(snippet(case), {})
    printed, report = capsys.readouterr().out, agreement(case)
    assert f"verdict: {report.verdict}\n" in printed
    assert f"tolerances: {report.ours_vs_torch.outside_tolerance}\n" in printed
    assert printed.endswith("{} NaN and {} infinite values\n".format(*non_finite(case.torch_y)))
    error = float(re.search(r"torch: (\S+)", printed)[1])
    assert error == pytest.approx(report.torch_vs_reference.largest, rel=1e-6, abs=1e-11)


def test_a_notebook_draws_the_comparison(notebook):
    shown = notebook(compare_with_torch(with_nan_and_infinity()))
    assert "Both outputs have 128 NaN values" in shown[0]["text/html"]
    assert "<td>torch vs float64</td>" in shown[1]["text/html"]
    assert sum("application/vnd.plotly.v1+json" in output for output in shown) == 2

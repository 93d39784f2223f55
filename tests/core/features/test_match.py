import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from instnorm_core import InstNormError, compare_with_torch, instance_norm
from instnorm_core.features.match.agreement import agreement
from instnorm_core.features.match.snippet import snippet, snippet_files
from instnorm_core.features.match.sweep import SWEEP_VALUES, SWEEPS, sweep
from instnorm_core.kernels.chunks import CHUNK_VALUES
from instnorm_core.measure.error_loops import UNIT_EDGES
from instnorm_core.measure.errors import differences
from instnorm_core.norm.case import Case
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


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((2, 3, 4, 4), torch.float32, {}),
        ((2, 5, 6), torch.bfloat16, {"batched": False, "eps": 0, "weight": [0.1, 2]}),
        ((2, 2, 1), torch.float32, {"running": ([1, 2], [0.5, 3])}),
        ((2, 40, 2, 3, 4), torch.float16, {"bias": np.arange(40) / 3}),
    ],
)
def test_the_snippet_runs_and_finds_what_the_page_shows(shape, dtype, options, tmp_path):
    case = Case.of(normal(*shape, dtype=dtype), **options)
    for name, write in snippet_files(case).items():
        (tmp_path / name).write_bytes(write().getvalue())
    printed = subprocess.check_output(
        [sys.executable, "-c", snippet(case)], cwd=tmp_path, text=True
    )
    error = float(re.search(r"torch: (\S+)", printed)[1])
    assert error == pytest.approx(agreement(case).torch_vs_reference.largest, rel=1e-6)

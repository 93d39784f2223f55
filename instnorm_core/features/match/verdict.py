"""Whether two outputs match and, where they don't, which side is off and why."""

from typing import Literal

import numpy as np
import torch

from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.errors import Difference
from instnorm_core.measure.non_finite import NonFinite, non_finite
from instnorm_core.measure.window import group_name
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.wording import count, listed, number

Verdict = Literal["matches", "torch_rounding", "differs"]

_ROUNDINGS = 8  # Rounding units that torch's few steps from the statistics to y can add up to.
_SUM_LANES = 64  # A long sum may gain one more rounding error for every so many values.
_LARGE_OFFSET = 4  # From this |mean| / σ on, cancellation is the main source of torch's error.
_NAMES = {
    "weight": "γ",
    "bias": "β",
    "running_mean": "the running mean",
    "running_var": "the running variance",
}


@np.errstate(all="ignore")
def judge(
    case: Case, between: Difference, ours: Difference, theirs: Difference
) -> tuple[Verdict, str]:
    """The verdict and its reason, from the three results of `differences` on `case`."""
    if not between.outside_tolerance:
        finite = case.layout.size - sum(_in_our_output(case))
        which = f"All {finite:,}" if finite == case.layout.size else f"The {finite:,} finite"
        return "matches", (
            f"{which} values are within torch.testing.assert_close's tolerances; "
            f"the largest difference is {number(between.largest, 2)}."
            if finite
            else "No value is finite, so there is nothing to compare."
        )
    standing = (
        f"Against float64, torch is off by up to {number(theirs.largest, 2)} and ours by "
        f"{number(ours.largest, 2)}"
    )
    if len(_beyond(ours, our_bound(case))):
        return "differs", f"{standing}, which is beyond our own bound. Please report this input."
    if len(wrong := _beyond(theirs, (1 + _offsets(case)) * torch_bound(case))):
        cause = _fault(case, int(wrong[0]))
        return "differs", f"{standing}. torch is wrong in {_where(case, wrong)}: {cause}."
    cause = _rounding(case, int(theirs.group_units.argmax()))
    return "torch_rounding", f"{standing}: {cause}. That is usual for such input."


def our_bound(case: Case) -> float:
    """The largest error, in rounding units, that our kernel allows itself."""
    return kernel_for(case.x).error_bound(case.x.dtype)


def torch_bound(case: Case) -> float:
    """The largest error, in rounding units, that torch's arithmetic explains at a mean of 0."""
    sums = case.layout.group_size / _SUM_LANES * _working(case).eps / torch.finfo(case.x.dtype).eps
    return _ROUNDINGS + sums


def non_finite_outputs(case: Case) -> str:
    """Sentences that count both sides' NaN and infinite outputs, and say where ours come from."""
    ours, theirs = _in_our_output(case), non_finite(case.torch_y)
    if not ours:
        return f"torch's output has {theirs}, and ours has none." if theirs else ""
    counts = f"Our output has {ours}, and torch's has {theirs or 'none'}."
    if ours == theirs:
        counts = f"Both outputs have {ours}."
    in_input = non_finite(case.x)
    given = {_NAMES[key]: non_finite(torch.tensor(p)) for key, p in case.parameters.items()}
    sources = [f"{n} in {name}" for name, n in ({"the input": in_input} | given).items() if n]
    if sources:
        counts += f" The layer was given {listed(sources)}."
    # With a group's own statistics, an infinite input gives NaN and never an infinite output.
    explained = any(given.values()) or (case.running and in_input.infinite)
    if not sources or (ours.infinite and not explained):
        counts += f" The result overflows {_range(torch.finfo(case.x.dtype))}."
    return counts


@remembered
def _in_our_output(case: Case) -> NonFinite:
    return non_finite(case.y)


def _beyond(error: Difference, bound: Array | float) -> Array:
    """The groups whose error is above their bound, worst first."""
    units = error.group_units
    (groups,) = np.nonzero((units > bound) | np.isinf(units))
    return groups[np.argsort(-units[groups], kind="stable")]


def _where(case: Case, groups: Array) -> str:
    return f"{count(len(groups), 'group')}, worst in {group_name(case.layout, groups[0])}"


def _fault(case: Case, group: int) -> str:
    """Why torch is wrong in `group` by more than rounding."""
    stored, working = torch.finfo(case.x.dtype), _working(case)
    for key, values in case.parameters.items():
        # torch converts running statistics to the input's dtype, whatever the module's is.
        limits = stored if key.startswith("running") else torch.finfo(case.parameter_dtype)
        if abs(value := values.flat[group % values.size]) > limits.max:
            return f"{_NAMES[key]}, {number(value)}, overflows {_range(limits)}"
    mean, var = (part[group] for part in case.applied)
    if not case.running and (var + mean**2) * case.layout.group_size >= working.max:
        return f"its sum of squares overflows {working.dtype}"
    # A running variance is converted to the input's dtype, where a subnormal one loses digits.
    if var + case.eps < (stored.tiny if case.running else max(working.tiny, stored.max**-2.0)):
        return f"σ² + ε is too small for {stored.dtype}"
    scale = abs(case.group_weight[group]) / np.sqrt(var + case.eps)
    if scale * max(1, np.hypot(mean, np.sqrt(var))) > working.max:
        return f"multiplying x by γ / √(σ² + ε) overflows {_range(working)}"
    y, theirs = (case.rows(output)[group] for output in (case.y, case.torch_y))
    if (theirs.isinf() != y.isinf()).any() and y.abs().max() > stored.max / 2:
        return (
            f"the outputs are so large that a small error decides which overflow {_range(stored)}"
        )
    return "rounding doesn't explain that"


def _rounding(case: Case, group: int) -> str:
    """The main source of torch's rounding error in `group`."""
    dtype, offset = dtype_name(case.x.dtype), _offsets(case)[group]
    if case.x.itemsize == 2:
        return f"torch rounds intermediate results, such as the mean, to {dtype}"
    if offset > _LARGE_OFFSET:
        return (
            f"torch computes x·α + β in {dtype}, which cancels digits in "
            f"{group_name(case.layout, group)}, whose mean is {number(offset, 2)} times √(σ² + ε)"
        )
    return f"torch's sums over {case.layout.group_size:,} values accumulate rounding errors"


def _offsets(case: Case) -> Array:
    """torch computes x·α + β, whose terms are this many times larger than their sum."""
    mean, var = case.applied
    return np.nan_to_num(abs(mean) / np.sqrt(var + case.eps))  # type: ignore[no-any-return]


def _working(case: Case) -> torch.finfo:
    """The dtype that torch computes in."""
    return torch.finfo(torch.promote_types(case.x.dtype, torch.float32))


def _range(limits: torch.finfo) -> str:
    return f"{limits.dtype}, whose largest value is {number(limits.max)}"

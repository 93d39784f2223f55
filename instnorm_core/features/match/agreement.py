"""How closely we match torch and, where we don't, which side is off and why."""

from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.errors import Difference, differences
from instnorm_core.measure.maps import GroupMap
from instnorm_core.measure.window import group_name
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.norm.layer import Options
from instnorm_core.norm.layout import Layout
from instnorm_core.wording import count, number

Verdict = Literal["matches", "torch_rounding", "differs"]

_ROUNDINGS = 8  # Rounding units that torch's few steps from the statistics to y can add up to.
_SUM_LANES = 64  # A long sum may gain one more rounding error for every so many values.
_LARGE_OFFSET = 4  # From this |mean| / σ on, cancellation is the main source of torch's error.


@dataclass(frozen=True, repr=False)
class Agreement:
    """The verdict against torch's module, and the three comparisons behind it."""

    verdict: Verdict
    sentence: str
    reason: str
    ours_vs_torch: Difference
    ours_vs_reference: Difference
    torch_vs_reference: Difference
    layout: Layout
    dtype: str
    device: str

    def table(self) -> list[dict[str, str]]:
        pairs = {
            "ours vs torch": self.ours_vs_torch,
            "ours vs float64": self.ours_vs_reference,
            "torch vs float64": self.torch_vs_reference,
        }
        return [
            {
                "comparison": name,
                "largest error": number(difference.largest),
                "mean error": number(difference.mean),
                "rounding units": number(difference.units),
                # Rounded down, so that 100% means every value.
                "identical": f"{int(difference.identical * 1000) / 10:g}%",
                "worst index": str(difference.worst_index) if difference.largest else "none",
            }
            for name, difference in pairs.items()
        ]

    def __repr__(self) -> str:
        rows = [list(self.table()[0]), *(list(row.values()) for row in self.table())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [
                self.sentence,
                self.reason,
                f"Read as {self.layout}, {self.dtype}, on {self.device}.",
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            ]
        )


def compare_with_torch(x: Array | Tensor, **options: Unpack[Options]) -> Agreement:
    """Run `instance_norm` and torch's module on `x`, and check both against float64.

    Args:
        x: The input, as `instance_norm` takes it. It needs at least one sample.
        **options: `batched`, `eps`, `weight`, `bias` and `running`, as in `instance_norm`.
    """
    return agreement(Case.of(x, **options))


@remembered
def agreement(case: Case) -> Agreement:
    if not case.layout.groups:
        raise InstNormError(f"A comparison needs values, but {case.layout} is empty. Add a sample.")
    between, ours, theirs = differences(case, case.torch_y)
    verdict, reason = _judge(case, between, ours, theirs)
    module = f"torch.nn.{case.layout.torch_class}"
    sentence = {
        "matches": f"Our output matches {module}.",
        "torch_rounding": f"Our output differs from {module} only by torch's own rounding.",
        "differs": f"Our output differs from {module}.",
    }[verdict]
    details = case.layout, dtype_name(case.x.dtype), str(case.x.device)
    return Agreement(verdict, sentence, reason, between, ours, theirs, *details)


@remembered
def error_map(case: Case) -> GroupMap:
    """The largest difference between us and torch in each group, in rounding units."""
    return GroupMap.of(case.layout, agreement(case).ours_vs_torch.group_units, worst=True)


def _judge(
    case: Case, between: Difference, ours: Difference, theirs: Difference
) -> tuple[Verdict, str]:
    if not between.outside_tolerance:
        return "matches", (
            f"All {case.layout.size:,} values are within torch.testing.assert_close's tolerances; "
            f"the largest difference is {number(between.largest, 2)}."
        )
    standing = (
        f"Against float64, torch is off by up to {number(theirs.largest, 2)} and ours by "
        f"{number(ours.largest, 2)}"
    )
    if ours.units > kernel_for(case.x).error_bound(case.x.dtype):
        return "differs", f"{standing}, which is beyond our own bound. Please report this input."
    precision = torch.finfo(case.x.dtype)
    working = torch.finfo(torch.promote_types(case.x.dtype, torch.float32))
    size, (mean, var) = case.layout.group_size, case.applied
    with np.errstate(all="ignore"):
        # torch computes x * a + b, whose terms are this many times larger than their sum.
        offset = np.nan_to_num(abs(mean) / np.sqrt(var + case.eps))
        allowed = (1 + offset) * (_ROUNDINGS + size / _SUM_LANES * working.eps / precision.eps)
        beyond = (theirs.group_units > allowed) | np.isinf(theirs.group_units)
        overflows = ~((var + mean**2) * size < working.max)
        underflows = (var + case.eps < working.tiny) | (var + case.eps < precision.max**-2.0)
    if beyond.any():
        group = int(np.argmax(np.where(beyond, theirs.group_units, -1)))
        if overflows[group]:
            cause = f"its sum of squares overflows {working.dtype}"
        elif underflows[group]:
            cause = f"σ² + ε is too small for {precision.dtype}"
        else:
            cause = "rounding doesn't explain that"
        where = f"{count(int(beyond.sum()), 'group')}, worst in {group_name(case.layout, group)}"
        return "differs", f"{standing}. torch is wrong in {where}: {cause}."
    worst = int(theirs.group_units.argmax())
    if precision.bits == 16:
        cause = f"torch rounds intermediate results, such as the mean, to {precision.dtype}"
    elif offset[worst] > _LARGE_OFFSET:
        cause = (
            f"torch computes x·α + β in {precision.dtype}, which cancels digits in "
            f"{group_name(case.layout, worst)}, whose mean is "
            f"{number(offset[worst], 2)} times √(σ² + ε)"
        )
    else:
        cause = f"torch's sums over {size:,} values accumulate rounding errors"
    return "torch_rounding", f"{standing}: {cause}. That is usual for such input."

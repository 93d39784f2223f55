"""How closely we match torch: the result of `compare_with_torch`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.features.match.figures import error_group_map, error_histogram
from instnorm_core.features.match.verdict import Verdict, judge, non_finite_outputs
from instnorm_core.kernels.formats import Array
from instnorm_core.markup import markdown_table
from instnorm_core.measure.errors import Difference, differences
from instnorm_core.measure.maps import GroupMap
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.norm.layer import Options
from instnorm_core.norm.layout import Layout
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.plotting.style import Figure
from instnorm_core.wording import number


@dataclass(frozen=True, repr=False)
class Agreement(Drawn):
    """The verdict against torch's module, and the three comparisons behind it.

    It is true only if the verdict is "matches". `non_finite` names the NaN and infinite outputs,
    as the end of `reason` does, and is empty if there are none. `parameter_dtype` is that of
    torch's module, or None if it has no parameters.
    """

    verdict: Verdict
    sentence: str
    reason: str
    non_finite: str
    ours_vs_torch: Difference
    ours_vs_reference: Difference
    torch_vs_reference: Difference
    layout: Layout
    dtype: str
    parameter_dtype: str | None
    device: str

    def __bool__(self) -> bool:
        return self.verdict == "matches"

    @property
    def parameters(self) -> str:
        """Which dtype torch's parameters have, if it has any."""
        dtype = self.parameter_dtype
        return f"torch's module holds its parameters in {dtype}." if dtype else ""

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

    @cached_property
    def error_map(self) -> GroupMap:
        """The largest difference between us and torch in each group, in rounding units."""
        return GroupMap.of(self.layout, self.ours_vs_torch.group_units, worst=True)

    def figures(self) -> list[Figure]:
        histogram = error_histogram(self.ours_vs_reference, self.torch_vs_reference)
        return [histogram, error_group_map(self.error_map)]

    def document(self) -> Document:
        verdict = f"**{self.sentence}** {self.reason} {self._conditions}"
        table = markdown_table(self.table())
        return Document([verdict, table, self.figures(), self.error_map.omission])

    @property
    def _conditions(self) -> str:
        return f"Read as {self.layout}, {self.dtype}, on {self.device}. {self.parameters}".strip()

    def __repr__(self) -> str:
        rows = [list(self.table()[0]), *(list(row.values()) for row in self.table())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [
                self.sentence,
                self.reason,
                self._conditions,
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            ]
        )


def compare_with_torch(x: Array | Tensor, **options: Unpack[Options]) -> Agreement:
    """Run `instance_norm` and torch's module on `x`, and check both against float64.

    Args:
        x: The input, as `instance_norm` takes it. It needs at least one sample.
        **options: Those of `instance_norm`. For 16-bit input, torch's module gets parameters of
            the input's dtype, unless they are passed as float32 arrays or tensors.
    """
    return agreement(Case.of(x, **options))


@remembered
def agreement(case: Case) -> Agreement:
    if not case.layout.groups:
        raise InstNormError(f"A comparison needs values, but {case.layout} is empty. Add a sample.")
    between, ours, theirs = differences(case, case.torch_y)
    verdict, reason = judge(case, between, ours, theirs)
    non_finite = non_finite_outputs(case)
    module = f"torch.nn.{case.layout.torch_class}"
    caveat = ", but not all of it is finite" if non_finite else ""
    sentence = {
        "matches": f"Our output matches {module}{caveat}.",
        "torch_rounding": f"Our output differs from {module} only by torch's own rounding.",
        "differs": f"Our output differs from {module}.",
    }[verdict]
    parameter_dtype = dtype_name(case.parameter_dtype) if case.parameters else None
    details = case.layout, dtype_name(case.x.dtype), parameter_dtype, str(case.x.device)
    reason = f"{reason} {non_finite}".strip()
    return Agreement(verdict, sentence, reason, non_finite, between, ours, theirs, *details)

"""The shapes at which two norms are the same, checked against torch on the tensor at hand."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from instnorm_core.features.compare.norms import four_norms, norm_output
from instnorm_core.kernels.formats import as_floats
from instnorm_core.norm.case import Case, remembered
from instnorm_core.wording import count

EQUIVALENCE_VALUES = 65_536


@dataclass(frozen=True)
class Equivalences:
    """For each identity, the largest difference between torch's one side and our other."""

    differences: dict[str, float]
    sample: str


@remembered
def equivalences(case: Case, sample: int) -> Equivalences:
    """Run torch on one sample, in float64 so that its rounding hides nothing."""
    layout = case.layout
    channels = min(layout.channels, EQUIVALENCE_VALUES // 2)
    width = min(layout.group_size, EQUIVALENCE_VALUES // channels)
    values = case.rows(case.x)[sample * layout.channels :][:channels, :width]
    x = torch.from_numpy(as_floats(values))[None]
    weight, bias = (torch.from_numpy(part[:channels]) for part in (case.weight, case.bias))
    alone = Case.of(x, eps=case.eps, weight=weight, bias=bias)
    instance, _, layer, _ = four_norms(alone.layout)

    def group_norm(groups: int) -> Tensor:
        return torch.group_norm(x, groups, weight, bias, case.eps)

    batch_norm = torch.batch_norm(x, weight, bias, None, None, True, 0.0, case.eps, False)
    identities = [
        ("Group norm with G = C", group_norm(channels), instance),
        ("Batch norm at N = 1", batch_norm, instance),
        ("Group norm with G = 1", group_norm(1), layer),
    ]
    differences = {}
    for name, theirs, norm in identities:
        gaps = (theirs - norm_output(alone, norm)).abs()
        gaps = gaps[~gaps.isnan()]
        differences[f"{name} is {norm}"] = gaps.max().item() if len(gaps) else math.nan
    part = f"all {x.numel():,} values"
    if x.numel() < layout.size // layout.samples:
        part = f"the first {width:,} values of each of {count(channels, 'channel')}"
    ran = f"torch ran the first norm of each pair and we ran the second, in float64, on {part}"
    return Equivalences(differences, f"{ran} of sample {sample}.")

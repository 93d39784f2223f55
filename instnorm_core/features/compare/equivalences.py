"""The shapes at which two norms are the same, checked against torch on the tensor at hand."""

import math
from dataclasses import dataclass

import torch

from instnorm_core.features.compare.norms import affine, four_norms, norm_output
from instnorm_core.kernels.formats import as_floats
from instnorm_core.measure.non_finite import non_finite
from instnorm_core.measure.tolerance import largest_distance
from instnorm_core.norm.case import Case, remembered
from instnorm_core.wording import count, number

EQUIVALENCE_VALUES = 65_536


@dataclass(frozen=True)
class Equivalences:
    """For each identity, the largest difference between torch's first norm and our second."""

    differences: dict[str, float]
    sample: str

    @property
    def sentences(self) -> dict[str, str]:
        """What was found for each identity."""
        return {
            claim: f"The largest difference here is {number(difference, 2)}."
            if math.isfinite(difference)
            else "Here some outputs are NaN or infinite on one side only."
            for claim, difference in self.differences.items()
        }


@remembered
def equivalences(case: Case, sample: int) -> Equivalences:
    """Run torch on one sample, in float64 so that its rounding hides nothing."""
    layout = case.layout
    channels = min(layout.channels, EQUIVALENCE_VALUES // 2)
    width = min(layout.group_size, EQUIVALENCE_VALUES // channels)
    values = case.rows(case.x)[sample * layout.channels :][:channels, :width]
    x = torch.from_numpy(as_floats(values))[None]
    weight, bias = (torch.from_numpy(part[sample, :channels]) for part in affine(case))
    alone = Case.of(x, eps=case.eps, weight=weight, bias=bias)
    instance, _, layer, _ = four_norms(alone.layout)
    batch_norm = torch.batch_norm(x, weight, bias, None, None, True, 0.0, case.eps, False)
    identities = [
        ("Group norm with G = C", torch.group_norm(x, channels, weight, bias, case.eps), instance),
        ("Batch norm at N = 1", batch_norm, instance),
        ("Group norm with G = 1", torch.group_norm(x, 1, weight, bias, case.eps), layer),
    ]
    differences = {
        f"{name} is {norm}": largest_distance(theirs, norm_output(alone, norm))
        for name, theirs, norm in identities
    }
    part = f"all {x.numel():,} values"
    if x.numel() < layout.size // layout.samples:
        part = f"the first {width:,} values of each of {count(channels, 'channel')}"
    ran = f"torch ran the first norm of each pair and we ran the second, in float64, on {part}"
    found = non_finite(x)
    nan = f" They include {found}. Outputs that are NaN on both sides count as equal." * bool(found)
    return Equivalences(differences, f"{ran} of sample {sample}.{nan}")

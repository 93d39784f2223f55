"""Every group's mean and standard deviation, as maps and as a sentence."""

from dataclasses import dataclass

import numpy as np

from instnorm_core.features.groups.order import spoiled_groups
from instnorm_core.measure.maps import GroupMap
from instnorm_core.measure.non_finite import non_finite
from instnorm_core.measure.statistics import beyond_range
from instnorm_core.norm.case import Case, remembered
from instnorm_core.wording import count, digits_for, number, span


@dataclass(frozen=True)
class Overview:
    mean: GroupMap
    std: GroupMap
    sentence: str


@remembered
def overview(case: Case) -> Overview:
    mean, std = case.stats.mean, np.sqrt(case.stats.var)
    spoiled = int(np.isnan(std).sum())
    sentence = ""
    if spoiled < len(std):
        means, stds = (values[~np.isnan(std)] if spoiled else values for values in (mean, std))
        sentence = (
            f"Means run from {span(means.min(), means.max())}, "
            f"and standard deviations from {span(stds.min(), stds.max())}."
        )
        if len(means) == 1:
            digits = digits_for(means[0], stds[0])
            sentence = f"The mean is {number(means[0], digits)}, and σ is {number(stds[0])}."
    sentence += beyond_range(case)
    if spoiled:
        sentence += f" A NaN or an infinity spoils {count(spoiled, 'group')}, in magenta."
    return Overview(GroupMap.of(case.layout, mean), GroupMap.of(case.layout, std), sentence.strip())


@remembered
def spoilage(case: Case) -> str:
    """A sentence that counts the NaN and infinite values, if there are any."""
    if not (groups := len(spoiled_groups(case))):
        return ""
    return (
        f"The input has {non_finite(case.x)}. "
        f"The output has {non_finite(case.y)}, in {count(groups, 'group')}. "
        "Magenta marks them."
    )

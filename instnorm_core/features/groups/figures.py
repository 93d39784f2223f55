"""Maps of every group's mean and standard deviation."""

from instnorm_core.features.groups.statistics import Overview
from instnorm_core.plotting.maps import group_map
from instnorm_core.plotting.style import Figure


def statistics_maps(overview: Overview) -> list[Figure]:
    return [
        group_map("Mean μ of each group", overview.mean),
        group_map("Standard deviation σ of each group", overview.std),
    ]

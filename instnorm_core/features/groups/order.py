"""The order of the groups on the sheet, and the groups that one click goes to."""

import numpy as np

from instnorm_core.features.match.agreement import agreement
from instnorm_core.kernels.formats import Array
from instnorm_core.norm.case import Case, remembered

# What the sheet can be sorted by, under its name in a link, and its name on the page.
SORTS = {"index": "index", "mean": "mean", "std": "σ", "error": "error"}


@remembered
def sort_keys(case: Case, sort: str) -> Array:
    """Each group's number for one of the `SORTS`. The error is its largest against torch."""
    if sort == "error":
        return agreement(case).ours_vs_torch.group_units
    if sort == "index":
        return np.arange(case.layout.groups)
    std: Array = np.sqrt(case.stats.var)
    return case.stats.mean if sort == "mean" else std


@remembered
def order(case: Case, sort: str) -> Array:
    """The groups from the smallest to the largest by `sort`, and then those for which it is NaN."""
    return np.argsort(sort_keys(case, sort), kind="stable")


@remembered
def spoiled_groups(case: Case) -> Array:
    """The groups with a NaN or an infinity in their input or their output."""
    return np.flatnonzero(~np.isfinite(case.stats.mean) | ~np.isfinite(case.output_stats.mean))


@remembered
def landmarks(case: Case, sort: str) -> dict[str, Array]:
    """Groups worth a look, by name: the two ends of `sort`, and constant or spoiled ones.

    The ends of the index order say nothing, so those of σ take their place.
    """
    sort = "std" if sort == "index" else sort
    keys, found = sort_keys(case, sort), {}
    if not np.isnan(keys).all():
        found[f"Smallest {SORTS[sort]}"] = np.array([np.nanargmin(keys)])
        found[f"Largest {SORTS[sort]}"] = np.array([np.nanargmax(keys)])
    kinds = {"constant": np.flatnonzero(case.stats.var == 0), "NaN or ∞": spoiled_groups(case)}
    return found | {f"{len(of):,} {kind}": of for kind, of in kinds.items() if len(of)}


def next_after(groups: Array, group: int) -> int:
    """The first of the sorted `groups` that comes after `group`, going round at the end."""
    return int(groups[np.searchsorted(groups, group, side="right") % len(groups)])

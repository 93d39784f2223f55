"""Every group's statistics, and those of groups that are pooled together."""

from typing import TYPE_CHECKING

import numpy as np

from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import count

if TYPE_CHECKING:
    from pandas import DataFrame


@np.errstate(all="ignore")
def pooled_stats(own: Stats, samples: int, channels: int) -> Stats:
    """Give each group the statistics of its block of samples × channels. Arrays are (N, C)."""
    rows, columns = own.mean.shape
    blocks = rows // samples, samples, columns // channels, channels
    mean, var = (part.reshape(blocks) for part in own)
    if samples * channels > 1:
        first = mean[:, :1, :, :1]  # Measured from one of them, equal means pool exactly.
        centre = first + (mean - first).mean(axis=(1, 3), keepdims=True)
        mean, var = centre, (var + (mean - centre) ** 2).mean(axis=(1, 3), keepdims=True)
    return Stats(*(np.broadcast_to(part, blocks).reshape(rows, columns) for part in (mean, var)))


def beyond_range(case: Case) -> str:
    """A sentence, with a space before it, where float64 input has a variance that it can't hold."""
    if not (groups := int(np.isinf(case.stats.var).sum())):
        return ""
    return (
        f" The variance of {count(groups, 'group')} is beyond float64's range, so charts that use "
        "it leave them out. The output is still right."
    )


@remembered
def table(case: Case) -> "DataFrame":
    """A row for every group."""
    from pandas import DataFrame  # Slow to import, and no first screen needs it.

    sample, channel = np.divmod(np.arange(case.layout.groups, dtype=np.int32), case.layout.channels)
    columns = {
        "n": sample,
        "c": channel,
        "mean": case.stats.mean,
        "var": case.stats.var,
        "std": np.sqrt(case.stats.var),
        "mean after": case.output_stats.mean,
        "std after": np.sqrt(case.output_stats.var),
    }
    return DataFrame(columns, copy=False)

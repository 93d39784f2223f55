"""The running statistics that a tracking layer keeps in training, for use in eval mode.

For channel c, with M values in each of the batch's N groups:

    running_mean = (1 - momentum) * running_mean + momentum * average over N of mean
    running_var  = (1 - momentum) * running_var  + momentum * average over N of var * M / (M - 1)
"""

from math import prod

import torch

from instnorm_core.errors import InstNormError
from instnorm_core.norm.inputs import Values, checked_running, is_between, like, read_input
from instnorm_core.norm.normalization import Stats, group_stats


def update_running_stats(
    running: Stats | None,
    x: Values,
    *,
    momentum: float | None = 0.1,
    batched: bool = True,
    channels_last: bool = False,
) -> Stats:
    """The running mean and variance after one more training batch. Nothing is changed in place.

    Args:
        running: The (mean, var) pair so far. None stands for a fresh module's 0 and 1.
        x: The batch, as for `instance_norm`.
        momentum: The new batch's share, from 0 to 1. None counts as 0, as in torch's InstanceNorm
            modules, whereas its BatchNorm would average all batches.
        batched: Whether `x` has a batch axis.
        channels_last: Whether the channels are `x`'s last axis.

    Returns:
        A number per channel, of `x`'s kind and on its device, in the precision of `group_stats`.
    """
    tensor, layout, _ = read_input(x, batched, channels_last)
    if not (momentum is None or is_between(momentum, 0, 1)):
        raise InstNormError(
            f"momentum must be a number from 0 to 1, or None, but got {momentum!r}. "
            "It is the new batch's share, and torch's default is 0.1."
        )
    share = float(momentum or 0)
    if not layout.samples:
        raise InstNormError(
            f"Running statistics need a batch of at least 1 sample, but got {layout}. "
            "Skip empty batches: they turn torch's buffers into NaN."
        )
    if running is None:
        running = Stats(torch.zeros(layout.channels), torch.ones(layout.channels))
    old = checked_running(running, layout.channels)
    mean, var = (
        part.mean(dim=0) if batched else part
        for part in group_stats(tensor.detach(), batched=batched)
    )
    size = prod(tensor.shape[-layout.dims :])  # Unlike the layout's, this stays free in a trace.
    new = mean, var + var / (size - 1)
    blended = ((1 - share) * a.detach().to(b) + share * b for a, b in zip(old, new, strict=True))
    return Stats(*(like(part, x) for part in blended))

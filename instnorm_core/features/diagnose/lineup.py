"""Lining y up with x, in every way that their shapes allow."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.alignments import MAX_GROUPS, Alignment
from instnorm_core.features.diagnose.causes import APPLIED
from instnorm_core.features.diagnose.findings import Code


def line_up(code: Code, y: Tensor) -> tuple[Alignment, Iterator[Alignment]]:
    """The alignment under which errors are measured, and the others, which are made on demand."""
    case, layout, alignments = code.case, code.case.layout, _alignments(code, y)
    if not layout.size:
        raise InstNormError(f"A diagnosis needs values, but {layout} is empty. Pass a sample.")
    if not (first := next(alignments, None)):
        shape = (
            case.x.movedim(int(layout.batched), -1).shape if case.channels_last else layout.shape
        )
        raise InstNormError(
            f"y must have x's shape, {tuple(shape)}, or that shape with its axes in another order, "
            f"but got {tuple(y.shape)}. Check that both come from the same layer and the same "
            "input, and which axis is the batch."
        )
    if np.prod(first.groups) > MAX_GROUPS:
        raise InstNormError(
            f"A diagnosis takes up to {MAX_GROUPS:,} groups, but {layout} has more. Pass a part of "
            "the batch, or check which axis holds the channels."
        )
    return first, chain(alignments, _further(first, code))


def _alignments(code: Code, y: Tensor) -> Iterator[Alignment]:
    """Every alignment that the shapes allow, the intended one first."""
    case, channel = code.case, -1 if code.case.channels_last else 1
    x, y = (case.x, y) if case.layout.batched else (case.x[None], y[None])
    if (given := x.movedim(1, channel)).shape == y.shape:
        yield Alignment.along(x, y.movedim(channel, 1), {})
    for cause in APPLIED if y.ndim == x.ndim else ():
        yield from cause.alignments(given, y, code)


def _further(first: Alignment, code: Code) -> Iterator[Alignment]:
    """The alignments of y once its axes are lined up, and once γ and β are taken out of it."""
    case, channel = code.case, -1 if code.case.channels_last else 1
    if first.groups != (case.layout.samples, case.layout.channels):
        return
    for bare in [False] * bool(first.findings) + [True] * case.affine:
        y = first.y
        if bare:  # γ and β can follow the right channels although the statistics don't.
            parts = (torch.tensor(part).to(y) for part in (case.weight, case.bias))
            weight, bias = (part.view(*part.shape, *[1] * case.layout.dims) for part in parts)
            y = (y - bias) / weight
        for cause in APPLIED:
            for other in cause.alignments(first.x.movedim(1, channel), y.movedim(1, channel), code):
                yield replace(other, findings=first.findings | other.findings, bare=bare)

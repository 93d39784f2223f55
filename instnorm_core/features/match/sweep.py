"""Our error and torch's as one property of the input is pushed to its extremes."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.errors import differences
from instnorm_core.measure.non_finite import non_finite
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import count, number

SWEEP_VALUES = 65_536  # Each step runs on a sample of this size, so that a sweep is quick.
_FEWEST_VALUES = 4096  # Groups are cut to this length before any is left out of the sample.
_MOST_DECADES = 30
SWEEPS = {"offset": "added to every value", "scale": "every value is multiplied by", "ε": "ε"}
_STEPS = 21


@dataclass(frozen=True)
class Sweep:
    """The largest error against float64, in rounding units, at each setting."""

    over: str
    settings: Array
    ours: Array
    torch: Array
    sample: str

    @property
    def sentence(self) -> str:
        return f"{self._furthest('torch', self.torch)} {self._furthest('Our kernel', self.ours)}"

    def _furthest(self, side: str, units: Array) -> str:
        worst = int(units.argmax())
        place = f"at {self.over} {number(self.settings[worst], 2)}"
        if np.isinf(units[worst]):
            return f"{side} wrongly gives NaN or infinite values, first {place}."
        return f"{side} is furthest off {place}, by {number(units[worst], 2)} rounding units."


@remembered
def sweep(case: Case, over: str) -> Sweep:
    """Measure both errors on a sample of `case` while `over`, a key of `SWEEPS`, varies."""
    layout, dtype = case.layout, case.x.dtype
    width = min(layout.group_size, max(_FEWEST_VALUES, SWEEP_VALUES // layout.groups))
    height = min(layout.groups, SWEEP_VALUES // width)
    groups = evenly_spaced(layout.groups, height)
    sample = as_floats(case.rows(case.x)[:, :width][torch.from_numpy(groups)])
    running = case.running and Stats(*(part[groups] for part in case.applied))
    layer = replace(case.layer, batched=False, running=running)
    if case.affine:
        layer = replace(layer, weight=case.group_weight[groups], bias=case.group_bias[groups])

    # Go as far as the dtype allows without making the input itself infinite.
    limits = torch.finfo(dtype)
    largest = max(1.0, abs(sample[np.isfinite(sample)]).max(initial=0))
    headroom = max(1, min(_MOST_DECADES, math.floor(math.log10(limits.max / largest))))
    low, high = {
        "offset": (-1, min(headroom, math.ceil(-math.log10(limits.eps)) + 1)),
        "scale": (-headroom, headroom),
        "ε": (-12, 0),
    }[over]
    settings = np.logspace(low, high, _STEPS)

    def errors(setting: float) -> tuple[float, float]:
        shift, factor = (setting if over == "offset" else 0), (setting if over == "scale" else 1)
        x = (torch.from_numpy(sample) * factor + shift).to(dtype).to(case.x.device)
        trial = Case(x, replace(layer, eps=setting) if over == "ε" else layer)
        _, ours, theirs = differences(trial, trial.torch_y)
        return ours.units, theirs.units

    ours, theirs = np.array([errors(float(setting)) for setting in settings]).T
    label = f"On all {layout.size:,} values."
    if sample.size < layout.size:
        label = (
            f"On a sample of {sample.size:,} of the {layout.size:,} values: "
            f"the first {width:,} of each of {count(len(groups), 'group')}."
        )
    if found := non_finite(torch.from_numpy(sample)):
        label += f" These include {found}, and outputs that are NaN on both sides count as equal."
    return Sweep(over, settings, ours, theirs, label)

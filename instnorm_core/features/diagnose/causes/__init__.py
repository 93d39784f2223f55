"""The catalogue of faults. Each is one class, with how it is recognized, its words and its fix."""

from instnorm_core.features.diagnose.causes.affine import Affine
from instnorm_core.features.diagnose.causes.arithmetic import (
    FoldedMean,
    LowPrecision,
    OnePassVariance,
    Overflow,
)
from instnorm_core.features.diagnose.causes.axes import ChannelsLast, MemoryOrder, WrongAxes
from instnorm_core.features.diagnose.causes.divisor import (
    Eps,
    EpsOutsideSqrt,
    UnbiasedVariance,
    WrongFormula,
)
from instnorm_core.features.diagnose.causes.output import Activation, Quantized, Unwritten
from instnorm_core.features.diagnose.causes.statistics import Padding, RunningStats, Tiles

# In the order in which they are applied to a formula: each builds on those before it.
APPLIED = (
    *(ChannelsLast(), WrongAxes(), MemoryOrder(), RunningStats(), Padding(), Tiles()),
    *(UnbiasedVariance(), WrongFormula(), EpsOutsideSqrt(), Overflow(), OnePassVariance()),
    *(Eps(), Affine(), Activation(), Quantized(), Unwritten(), FoldedMean(), LowPrecision()),
)
# In the order in which they are reported: axes, statistics, formula, output, arithmetic.
NAMES = (
    *("channels_last", "memory_order", "wrong_axes", "running_stats", "padding", "tiles", "eps"),
    *("eps_outside_sqrt", "unbiased_variance", "formula", "affine", "activation", "quantized"),
    *("unwritten", "overflow", "one_pass_variance", "folded_mean", "low_precision"),
)

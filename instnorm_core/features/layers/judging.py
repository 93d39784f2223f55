"""Whether one pair of layers has a fault, where it lies, and what causes it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.diagnosis import diagnose
from instnorm_core.features.layers.errors import (
    LayerErrors,
    Reference,
    errors,
    moved_statistics,
    relative_error,
)
from instnorm_core.features.layers.pairing import Pair
from instnorm_core.kernels.formats import Array
from instnorm_core.models.run import Call
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import coarsest
from instnorm_core.norm.layer import Layer
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import digits_for, number

Place = Literal["before", "inside", "after"]

# The steps between two norms may multiply an error by this much before that counts as a fault.
MOST_GROWTH = 16
# Runs that differ by this share of their values don't agree, even if only rounding took them there.
MOST_DRIFT = 0.2
# A noisy formula that both runs share, such as a one-pass variance, may stay within rounding in one
# and pass it in the other. So a small error needs this many times the expected run's to be a fault.
_MORE_NOISE = 4
_LATER_STEPS = {"activation", "affine"}  # The causes that leave the normalization itself alone.
_LEAST_MOVE = 1e-3  # Statistics that move by less than this share of σ count as unmoved.


@dataclass(frozen=True)
class Drift:
    """How much error rounding alone may have caused by some point in the runs."""

    precision: torch.dtype
    largest: float = 0.0  # The largest difference between two outputs so far.

    @property
    def floor(self) -> float:
        """The error that leaves two thirds of the format's digits, as correct steps usually do."""
        return float(2 * torch.finfo(self.precision).eps ** (2 / 3))

    @property
    def allowed(self) -> float:
        """The largest error in the next tensor that needs no other explanation."""
        return min(max(self.floor, MOST_GROWTH * self.largest), MOST_DRIFT)

    @property
    def allowed_at_end(self) -> float:
        """The same for the model's outputs. Most of a model may lie after its last such norm."""
        return max(self.allowed, float(torch.finfo(self.precision).eps ** (1 / 2)))


@dataclass(frozen=True)
class LayerComparison:
    """One layer in both runs. docs/layers.md defines the numbers, which are NaN if unmeasured."""

    pair: Pair
    judged: Call  # The second run's tensors, with the settings that the first run intends.
    same_size: bool
    inherited: float
    own: float
    output: float
    mean_shift: float
    std_ratio: float
    non_finite: bool
    where: Place | None = None
    causes: tuple[str, ...] = ()
    explanation: str = ""
    may_do_more: bool = False  # Whether steps after the expected norm could explain the fault.

    @property
    def name(self) -> str:
        """The layer's name in the expected run."""
        return self.pair.expected.name

    @property
    def gain(self) -> float:
        """How many times larger the difference is after this layer than before it."""
        return self.output / self.inherited if 0 < self.inherited < math.inf else math.nan

    @property
    def move(self) -> float:
        """The larger of the two statistics' moves, as a share of σ."""
        return max(self.mean_shift, abs(self.std_ratio - 1))


@np.errstate(all="ignore")
def judge(pair: Pair, drift: Drift | None, precision: torch.dtype) -> LayerComparison:
    """Measure a pair and look for a fault.

    Args:
        pair: The layer in both runs.
        drift: What rounding may have done to the input. It is None after the first fault, when
            inputs differ anyway and only a layer's own error is a further fault.
        precision: The coarsest format that either run computed in.
    """
    expected, got = _references(pair)
    same_size = pair.same_size
    found = errors(expected if same_size else got, got)
    if expected.holds:
        own = found.got_deviation
        as_noisy = own < min(_MORE_NOISE * found.expected_deviation, Drift(precision).floor)
        faulty = not (same_size and as_noisy) and not got.holds
    elif same_size:  # The expected layer has a formula of its own, so only a change from it counts.
        explained = MOST_GROWTH * found.passed_on * min(found.expected_deviation, 1)
        own, faulty = found.added, found.added > max(Drift(precision).floor, explained)
        # In 16 bits that floor would hide a port that has plainly gone back to the usual formula.
        noise = max(Drift(expected.x.dtype).floor, _MORE_NOISE * found.got_deviation)
        faulty |= found.expected_deviation > noise and got.holds
    else:
        own, faulty = math.nan, False
    inherited, output = (found.inherited, found.output) if same_size else (math.nan, math.nan)
    for first, second in _computed_parameters(pair).values() if same_size else ():
        if np.shape(first) == np.shape(second):
            inherited = max(inherited, relative_error(torch.tensor(first), torch.tensor(second)))
        elif expected.holds:
            output = math.nan  # One run applies it after the layer, so the outputs don't compare.
    non_finite = found.non_finite or not np.isfinite(expected.own.mean).all()
    numbers = inherited, own, output, *moved_statistics(expected, got)
    result = LayerComparison(pair, _judged(pair, got.call), same_size, *numbers, non_finite)
    if faulty:
        causes, explanation = _explain(pair, expected, got)
        result = replace(result, where="inside", causes=causes, explanation=explanation)
        if not expected.holds and got.holds and _LATER_STEPS.issuperset(causes):
            result = replace(result, may_do_more=True)
    if drift is None:
        return result
    if inherited > drift.allowed or (not same_size and result.move > max(drift.floor, _LEAST_MOVE)):
        return replace(result, where="before")
    if output > MOST_DRIFT and not faulty:
        return replace(result, where="inside", explanation=_amplified(found))
    return result


def _references(pair: Pair) -> tuple[Reference, Reference]:
    """Both calls, with the expected one's settings."""
    expected, got = pair.expected, pair.got
    if expected.input.shape == got.input.shape:
        batched = replace(got.layer, batched=expected.layer.batched)
        got = replace(got, layer=batched, channels_last=expected.channels_last)
    if expected.output is None or got.output is None:  # Only their settings can be compared.
        expected = replace(expected, output=None)
        replayed = Reference(replace(got, output=None)).y[..., : got.layout.group_size]
        got = replace(got, input=got.channels_first(got.input), channels_last=False)
        got = replace(got, output=replayed.reshape(got.input.shape))
    reference = Reference(expected)
    layer = _unrounded(expected.layer, got.layer, expected.input.dtype)
    layer = replace(layer, batched=got.layer.batched)
    for name, (_, own) in _computed_parameters(pair).items():
        layer = replace(layer, **{name: own}) if reference.holds else layer
    return reference, Reference(
        replace(got, layer=layer, groups=expected.groups, eps_known=expected.eps_known)
    )


def _judged(pair: Pair, call: Call) -> Call:
    """The call without its output, if that wasn't recorded or would mislead a diagnosis."""
    recorded = pair.expected.output is not None and pair.got.output is not None
    # Regrouping a GroupNorm's output undoes the expected γ and β, in the expected groups.
    regroups = call.channels_per_group == 1 or _changed_settings(pair).keys() <= {"eps"}
    return call if recorded and regroups else replace(call, output=None)


def _unrounded(layer: Layer, other: Layer, dtype: torch.dtype) -> Layer:
    """`layer` with the other's parameters wherever its own are just those, rounded to `dtype`."""

    def finer(ours: Any, theirs: Any) -> Any:
        if theirs is not None and np.array_equal(ours, torch.tensor(theirs).to(dtype).double()):
            return theirs
        return ours

    if layer.running and other.running:
        layer = replace(layer, running=Stats(*map(finer, layer.running, other.running)))
    weight, bias = finer(layer.weight, other.weight), finer(layer.bias, other.bias)
    return replace(layer, weight=weight, bias=bias)


def _computed_parameters(pair: Pair) -> dict[str, list[Any]]:
    """Both runs' γ, and β, where either computes it for each sample, as AdaIN does.

    Such a parameter is one more input of the layer, rather than a setting.
    """
    both = {
        name: [getattr(call.layer, name) for call in (pair.expected, pair.got)]
        for name in ("weight", "bias")
    }
    return {name: values for name, values in both.items() if 2 in map(np.ndim, values)}


def _explain(pair: Pair, expected: Reference, got: Reference) -> tuple[tuple[str, ...], str]:
    """The causes of a layer's own error, and a sentence about them."""
    changed = _changed_settings(pair)
    recorded = tuple(changed), " ".join(changed.values())
    if changed and got.call.channels_per_group > 1:
        return recorded  # With another γ or other groups, the regrouped output would mislead.
    verdict, causes, sentence = _diagnosed(got.call)
    if not expected.holds:  # What both runs do alike isn't why they differ.
        theirs = _diagnosed(expected.call)
        if got.holds:
            verdict, causes, sentence = *theirs[:2], f"In the expected run: {theirs[2]}"
        else:
            causes = tuple(cause for cause in causes if cause not in theirs[1]) or causes
            sentence += " The expected layer departs from the formula too"
            sentence += f": {theirs[2]}" if theirs[1] else "."
    elif "affine" in changed:  # A diagnosis gives the other run's values, but not what changed.
        sentence += f" {changed['affine']}"
    return recorded if changed and verdict != "explained" else (causes, sentence)


def _diagnosed(call: Call) -> tuple[str, tuple[str, ...], str]:
    plain = call.as_instance_norm()
    if plain.output is None:
        return "unexplained", (), "Its γ is too close to 0 for a diagnosis."
    try:
        found = diagnose(plain.input, plain.output, **Case(plain.input, plain.layer).options)
    except InstNormError as refusal:
        return "unexplained", (), str(refusal)
    return found.verdict, found.causes, found.sentence


def _changed_settings(pair: Pair) -> dict[str, str]:
    """The recorded settings that differ, each under the name of the cause that it would be."""
    expected, got = pair.expected, pair.got
    a, b, changed = expected.layer, got.layer, {}
    if expected.channels_per_group != got.channels_per_group:
        changed["wrong_axes"] = (
            f"A group has {got.channels_per_group} channels, not {expected.channels_per_group}."
        )
    if (a.applied_running is None) != (b.applied_running is None):
        changed["running_stats"] = "Only one of the runs uses running statistics."
    if expected.eps_known and got.eps_known and not math.isclose(a.eps, b.eps, rel_tol=0.01):
        changed["eps"] = f"ε is {number(b.eps, 6)}, not {number(a.eps, 6)}."
    rounding = torch.finfo(coarsest(expected.input.dtype, got.input.dtype)).eps
    # A missing γ or β may be one that a hand-written module keeps under a name of its own.
    differing = [
        _largest_change(symbol, first, second)
        for symbol, first, second in (("γ", a.weight, b.weight), ("β", a.bias, b.bias))
        if np.shape(first) == np.shape(second) and np.ndim(first) == 1
        if not np.allclose(first, second, rounding, rounding)
    ]
    if differing:
        changed["affine"] = " ".join(differing)
    return changed


def _largest_change(symbol: str, expected: Array, got: Array) -> str:
    channel = abs(got - expected).argmax()
    a, b = expected[channel], got[channel]
    digits = digits_for(abs(a), abs(b - a), 2) + 1
    return (
        f"{symbol} differs most in channel {channel}, where it is {number(b, digits)}, "
        f"not {number(a, digits)}."
    )


def _amplified(found: LayerErrors) -> str:
    return (
        "Its arithmetic is right, but it amplifies a difference that rounding may explain: from "
        f"{number(100 * found.inherited, 2)}% of its input to {number(100 * found.output, 2)}% of "
        "its output."
    )

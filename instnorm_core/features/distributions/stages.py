"""What normalization does to the values, a step at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.histograms import Histogram, histogram
from instnorm_core.measure.lines import Lines
from instnorm_core.measure.non_finite import NonFinite
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.measure.statistics import beyond_range
from instnorm_core.measure.thumbnails import extreme_places
from instnorm_core.measure.window import Window, group_name
from instnorm_core.norm.case import Case, remembered
from instnorm_core.wording import count, number, span

STAGES = {
    "raw": "x",
    "centred": "x − μ",
    "scaled": "(x − μ) / √(σ² + ε)",
    "affine": "γ (x − μ) / √(σ² + ε) + β",
}
POINT_GROUPS = 200  # More markers than this hide each other.
HELD_BELOW = 0.99  # ε is said to matter where it leaves an output variance under this.


def stage_lines(case: Case, stage: str) -> Lines:
    """The lines from x to a stage. Being straight, they keep the shape of a distribution."""
    if stage in ("raw", "centred"):
        lines = Lines.identity(case.layout.groups)
        return lines if stage == "raw" else lines._replace(shift=case.applied.mean)
    affine = (case.group_weight, case.group_bias) if stage == "affine" else ()
    return Lines.normalizing(case.applied, case.eps, *affine)


@dataclass(frozen=True)
class Pooled(Histogram):
    """All values together. If any lie beyond the bins, `extremes` says how far."""

    extremes: tuple[float, float] = (np.nan, np.nan)


@remembered
def pooled(case: Case, stage: str) -> Pooled:
    """All values at `stage`. The first and the last stage count the real input and output."""
    lines = stage_lines(case, stage)
    if stage in ("raw", "affine"):
        counted = histogram(case.x if stage == "raw" else case.y)
    else:
        counted = histogram(case.x, lines)
    if not counted.below + counted.above:
        return Pooled(**vars(counted))
    ends = lines(_extremes(case, range(case.layout.groups)), np.arange(case.layout.groups)[:, None])
    ends = ends[np.isfinite(ends)]
    return Pooled(**vars(counted), extremes=(ends.min(initial=np.inf), ends.max(initial=-np.inf)))


def pooled_sentence(before: Histogram, after: Histogram) -> str:
    """How many values the histograms `before` and `after` count, and what their bins leave out."""
    sentences = [
        f"All {before.total:,} values are counted.",
        before.omission and f"Before: {before.omission}.",
        after.omission and f"After: {after.omission}.",
        "One NaN or infinity turns its whole group into NaN." if after.nan > before.nan else "",
    ]
    return " ".join(filter(None, sentences))


@dataclass(frozen=True)
class Ridges:
    """The distribution of each group in a window: bin edges and counts.

    `outliers` has each group's two extremes, with NaN for one that lies within the bins.
    `spoiled` says how many values of each group are NaN or infinite, in words.
    """

    window: Window
    edges: list[Array]
    counts: list[Array]
    outliers: Array
    spoiled: list[str]
    left_out: int

    @property
    def omission(self) -> str:
        tails = (
            f" The ridges leave out {count(self.left_out, 'outlier')}, and a number gives the"
            " furthest on each side."
        )
        return (self.window.omission + (tails if self.left_out else "")).strip()


@remembered
def _extremes(case: Case, groups: Sequence[int]) -> Array:
    """The smallest and the largest finite input of each of `groups`, as two columns."""
    rows, chosen = case.rows(case.x), np.array(groups)
    return as_floats(rows[chosen[:, None], extreme_places(rows, chosen, 1)[:, 0, :2]])


@remembered
def _raw_ridges(case: Case, window: Window) -> list[Histogram]:
    return [histogram(case.rows(case.x)[group], most_bins=48) for group in window.groups]


@remembered
def ridges(case: Case, window: Window, stage: str) -> Ridges:
    """The groups of `window` at `stage`. They are binned once, and their bins move with them."""
    raw, lines, groups = _raw_ridges(case, window), stage_lines(case, stage), window.groups
    edges, spoiled = [], []
    for group, own in zip(groups, raw, strict=True):
        # A constant group is a spike. Dividing its one bin by sqrt(eps) would invent a width.
        constant = case.stats.var[group] == 0
        edges.append(
            lines(np.full_like(own.edges, case.stats.mean[group]) if constant else own.edges, group)
        )
        found = NonFinite(own.nan, own.infinite)
        spoiled.append(str(found or "") if np.isfinite(edges[-1]).any() else "all NaN")
    beyond = np.array([(own.below, own.above) for own in raw])
    outliers = np.where(beyond, _extremes(case, tuple(groups)) if beyond.any() else 0, np.nan)
    moved = lines(outliers, np.array(groups)[:, None])
    return Ridges(window, edges, [own.counts for own in raw], moved, spoiled, int(beyond.sum()))


@dataclass(frozen=True)
class Collapse:
    """Some groups' (mean, std) in the input and at a stage, and a sentence about all groups."""

    groups: Array
    before: tuple[Array, Array]
    after: tuple[Array, Array]
    sentence: str
    omission: str


@remembered
@np.errstate(all="ignore")
def collapse(case: Case, window: Window, stage: str) -> Collapse:
    mean, std = case.stats.mean, np.sqrt(case.stats.var)
    lines = stage_lines(case, stage)
    new_mean, new_std = lines(mean, np.arange(len(mean))), std * abs(lines.scale)
    sentence = "No group has finite statistics."
    if (sound := np.isfinite(new_std)).any():
        sentence = (
            f"At this step the means {_reach(new_mean[sound])}, "
            f"and the standard deviations {_reach(new_std[sound])}."
        )
    groups = _some_groups(window)
    omission = f"The charts show {len(groups)} of {len(mean):,} groups." * (len(groups) < len(mean))
    before, after = (mean[groups], std[groups]), (new_mean[groups], new_std[groups])
    return Collapse(groups, before, after, sentence + beyond_range(case), omission)


@dataclass(frozen=True)
class EpsEffect:
    """Some groups' input variance, and what scaling leaves of it: var / (var + eps)."""

    groups: Array
    var: Array
    kept: Array
    eps: float
    running: bool
    held: int
    sentence: str


@remembered
def eps_effect(case: Case, window: Window) -> EpsEffect:
    var = case.applied.var
    with np.errstate(all="ignore"):
        kept = np.where(var == 0, 0, 1 / (1 + case.eps / var))
    constant, varying = int((var == 0).sum()), np.where(var > 0, kept, np.nan)
    held = int((varying < HELD_BELOW).sum())
    lowest = int(np.argmin(np.nan_to_num(varying, nan=2)))
    if case.running:
        sentence = (
            f"Here σ² is the running variance, and ε matters in {count(held + constant, 'group')}."
        )
    elif np.isnan(varying[lowest]):
        sentence = "No group has a spread to compare with ε."
    elif held:
        sentence = (
            f"ε holds the variance under {HELD_BELOW} in {held:,} of {count(len(var), 'group')}: "
            f"{group_name(case.layout, lowest)} has σ² = {number(var[lowest])}, "
            f"and ends at {number(kept[lowest])}."
        )
    else:
        shortfall = number(1 - kept[lowest], 2)
        sentence = f"ε hardly matters here: it lowers no variance by more than {shortfall}."
    if constant and not case.running:
        sentence += (
            f" {count(constant, 'group')} {'is' if constant == 1 else 'are'} constant: σ² = 0"
            " before and after, whatever ε is."
        )
    groups = np.union1d(_some_groups(window), [lowest])
    return EpsEffect(
        groups, var[groups], kept[groups], case.eps, bool(case.running), held, sentence
    )


def _some_groups(window: Window) -> Array:
    return np.union1d(evenly_spaced(window.layout.groups, POINT_GROUPS), window.groups)


def _reach(values: Array) -> str:
    low, high = values.min(), values.max()
    if low == high:
        return f"are all {number(low)}"
    if abs(low - 1) < 1e-3 and abs(high - 1) < 1e-3:
        return "are all 1, to three decimals"
    return f"run from {span(low, high)}"

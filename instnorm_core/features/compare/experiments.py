"""What moves a norm's output: another value, a batch-mate, or the batch's size.

Each experiment changes the statistics, and with them the straight line from x to y. How far
that moves every output follows from the moments, so no changed tensor is ever made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from instnorm_core.errors import InstNormError
from instnorm_core.features.compare.norms import (
    Norm,
    Where,
    lines_of,
    merged,
    own_stats,
    rms,
    squared_change,
)
from instnorm_core.kernels.formats import Array
from instnorm_core.measure.lines import Lines
from instnorm_core.measure.non_finite import non_finite
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.layout import Layout
from instnorm_core.norm.normalization import Stats
from instnorm_core.wording import listed, number

# A batch-mate is another sample of the batch. Each function gives the statistics of what
# replaces it, from its own and from those of the picked sample.
REPLACEMENTS: dict[str, Callable[[Stats, Stats], Stats]] = {
    "zeros": lambda mate, _: Stats(np.zeros_like(mate.mean), np.zeros_like(mate.var)),
    "itself × 3": lambda mate, _: Stats(3 * mate.mean, 9 * mate.var),
    "the picked sample": lambda _, picked: picked,
}
_MOST_SIZES, _MOST_DRAWS = 10, 24
_DRAWN_GROUPS = 2**20  # Large batches get fewer draws.


class NotApplicable(InstNormError):
    """The experiment can't be run on this tensor. The message says why."""


@dataclass(frozen=True)
class Ripple:
    """How far one norm's outputs move, apart from those whose own input was changed.

    `changes` has the RMS change of each group in `where`. Nothing moves outside it.
    """

    norm: Norm
    where: Where
    changes: Array
    moved: int
    rms: float

    def within(self, window: Window) -> Array:
        rows, columns = (
            np.array(shown) - part.start
            for shown, part in zip((window.samples, window.channels), self.where, strict=True)
        )
        height, width = self.changes.shape
        inside = np.outer((rows >= 0) & (rows < height), (columns >= 0) & (columns < width))
        return np.where(inside, self.changes[np.ix_(rows % height, columns % width)], 0)


@dataclass(frozen=True)
class Disturbance:
    change: str
    ripples: list[Ripple]
    swapped: int | None = None

    @property
    def sentence(self) -> str:
        moved = [f"{r.moved:,} under {r.norm}" for r in self.ripples if r.moved]
        still = [r.norm.name for r in self.ripples if not r.moved]
        if not moved:
            return f"{self.change} No other output moves."
        rest = f", but none under {listed(still)} norm" if still else ""
        nan = [ripple.norm.name for ripple in self.ripples if math.isinf(ripple.rms)]
        turned = f" Under {listed(nan)} norm, some become NaN or stop being NaN." if nan else ""
        return f"{self.change} Other outputs move: {listed(moved)}{rest}.{turned}"


@remembered
@np.errstate(all="ignore")
def change_value(case: Case, norms: tuple[Norm, ...], pick: Pick, sigmas: float) -> Disturbance:
    """Raise the picked value by `sigmas` of its group's standard deviations."""
    layout, size = case.layout, case.layout.group_size
    value = case.x[pick.index(layout)].item()
    where = slice(pick.sample, pick.sample + 1), slice(pick.channel, pick.channel + 1)
    mean, var = own_stats(case, where)
    if not np.isfinite(var).all():
        raise NotApplicable("The picked group has no finite variance to change. Pick another one.")
    step = sigmas * (math.sqrt(var.item()) or 1)
    others = Stats(
        mean - (value - mean) / (size - 1),
        np.maximum(0, var - (value - mean) ** 2 / (size - 1)) * size / (size - 1),
    )
    apart = value + step - others.mean
    changed = Stats(others.mean + apart / size, (others.var + apart**2 / size) * (1 - 1 / size))
    change = f"The picked value, {number(value)}, is raised by {number(step)}."
    return Disturbance(change, [_ripple(case, n, where, changed, others, size - 1) for n in norms])


@remembered
@np.errstate(all="ignore")
def swap_mate(case: Case, norms: tuple[Norm, ...], sample: int, replacement: str) -> Disturbance:
    """Swap a neighbour of `sample` for one of the `REPLACEMENTS`."""
    layout = case.layout
    _require_batch(layout, "no batch-mate to swap")
    mate = sample - 1 if sample else 1
    where, picked = ((slice(n, n + 1), slice(0, layout.channels)) for n in (mate, sample))
    changed = REPLACEMENTS[replacement](own_stats(case, where), own_stats(case, picked))
    change = f"Sample {mate} is swapped for {replacement}."
    gone = Stats(np.nan, np.nan)
    return Disturbance(change, [_ripple(case, n, where, changed, gone, 0) for n in norms], mate)


def _ripple(case: Case, norm: Norm, where: Where, changed: Stats, kept: Stats, left: int) -> Ripple:
    """How far `norm`'s outputs move when the groups at `where` get the `changed` statistics.

    In each of those groups, `left` values are untouched, and `kept` has their statistics.
    """
    reach = norm.reach(where)
    inner = tuple(
        slice(part.start - outer.start, part.stop - outer.start)
        for part, outer in zip(where, reach, strict=True)
    )

    def having(stats: Stats) -> Stats:
        mean, var = (part.copy() for part in own_stats(case, reach))
        mean[inner], var[inner] = stats
        return Stats(mean, var)

    before = lines_of(case, merged(own_stats(case, reach), norm), reach)
    after = lines_of(case, merged(having(changed), norm), reach)
    staying = having(kept)
    squares = squared_change(staying, before, after)
    # An output that turns NaN, or stops being NaN, has moved infinitely far.
    squares[(np.isnan(before.scale) != np.isnan(after.scale)) & ~np.isnan(staying.var)] = np.inf
    values = np.full(squares.shape, case.layout.group_size)
    values[inner] = left
    moving = squares > 0
    moved = int(values.sum(where=moving))
    typical = math.sqrt((squares * values).sum(where=moving) / moved) if moved else 0.0
    return Ripple(norm, reach, np.sqrt(squares), moved, typical)


@dataclass(frozen=True)
class Shrinking:
    """One sample's RMS distance from its full-batch output, by norm name: (sizes, draws)."""

    sample: int
    batches: list[Array]  # For each size, a row of samples per draw. `sample` comes first.
    distances: dict[str, Array]

    @property
    def sizes(self) -> list[int]:
        return [drawn.shape[1] for drawn in self.batches]

    @property
    def sentence(self) -> str:
        alone = {name: distances[0, 0] for name, distances in self.distances.items()}
        moved = [f"{number(d, 2)} RMS under {name} norm" for name, d in alone.items() if d > 0]
        still = [name for name, distances in self.distances.items() if not distances.any()]
        nan = [name for name, far in alone.items() if math.isnan(far)]
        parts = [
            f"Alone, sample {self.sample}'s output is off by {listed(moved)}." if moved else "",
            f"Under {listed(still)} norm the batch makes no difference." if still else "",
            f"Under {listed(nan)} norm its outputs in the full batch are all NaN." if nan else "",
        ]
        return " ".join(filter(None, parts))

    @property
    def method(self) -> str:
        if self.sizes[-1] == 2:
            return "Raise N to see the sizes in between."
        return (
            f"For each size, the other samples are drawn at random {len(self.batches[0])} times: "
            "the line is the mean, and the band is the range."
        )


@remembered
def shrink_batch(case: Case, norms: tuple[Norm, ...], sample: int) -> Shrinking:
    """Normalize `sample` in random smaller batches, down to itself alone."""
    layout = case.layout
    _require_batch(layout, "no smaller batch to compare with")
    sizes = np.unique(np.geomspace(1, layout.samples, _MOST_SIZES).round().astype(int))
    draws = min(_MOST_DRAWS, max(2, _DRAWN_GROUPS // layout.groups))
    mates = np.tile(np.delete(np.arange(layout.samples), sample), (draws, 1))
    order = np.insert(np.random.default_rng(0).permuted(mates, axis=1), 0, sample, axis=1)
    where = slice(sample, sample + 1), slice(None)
    own, watched = own_stats(case), own_stats(case, where)

    def distances(norm: Norm) -> Array:
        def lines(size: int) -> Lines:
            sharing = min(size, norm.samples)
            rows = order[:, :sharing].ravel()
            stats = merged(Stats(own.mean[rows], own.var[rows]), replace(norm, samples=sharing))
            return lines_of(case, Stats(*(part[::sharing] for part in stats)), where)

        *smaller, full = map(lines, sizes)
        squares = [squared_change(watched, full, other) for other in (*smaller, full)]
        return np.array([[rms(draw) for draw in size] for size in squares])

    batches = [order[:, :size] for size in sizes]
    return Shrinking(sample, batches, {norm.name: distances(norm) for norm in norms})


@remembered
def left_out(case: Case) -> str:
    """Names the input's NaN and infinite values, if it has any."""
    found = non_finite(case.x)
    return f"The input has {found}. Outputs that are NaN throughout are left out." if found else ""


def _require_batch(layout: Layout, lack: str) -> None:
    if layout.samples == 1:
        fix = "Raise N" if layout.batched else "Use batched input with N of 2 or more"
        raise NotApplicable(f"With one sample there is {lack}. {fix} to run this experiment.")

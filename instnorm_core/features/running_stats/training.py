"""Training on a stream of batches made from one channel of a tensor, and then eval mode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels import kernel_for
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.non_finite import NonFinite, non_finite
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.measure.tolerance import largest_distance
from instnorm_core.measure.window import Window
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.normalization import Stats, group_stats
from instnorm_core.norm.running import update_running_stats
from instnorm_core.wording import count, number, span

MODES = ("train", "eval")
STREAM_VALUES = 2**29  # A few seconds' work. A very large channel gets fewer batches.
_DOTS = 800  # The most groups whose own statistics are kept for drawing. More would only overlap.
_SHIFT_NOISE, _STRETCH_NOISE = 0.2, 0.08  # How far later batches vary, in standard deviations.
_DRAWN_VALUES = 48


@dataclass(frozen=True)
class Schedule:
    """Each batch moves by `drift` standard deviations, and widens by as much."""

    batches: int = 50
    momentum: float | None = 0.1
    drift: float = 0.0


@dataclass(frozen=True)
class Output:
    """The last batch in one mode. `y` has a row of evenly spaced values per drawn sample."""

    y: Array
    mean: Array
    std: Array
    summary: str


@dataclass(frozen=True)
class Distance:
    """How far another output is from our eval output, and what is not finite in it."""

    largest: float
    non_finite: NonFinite

    def sentence(self, other: str) -> str:
        """`other` names the other output."""
        if not math.isfinite(self.largest):
            return f"{other} has {self.non_finite}, unlike our eval output."
        shared = f", and both have {self.non_finite}" if self.non_finite else ""
        return f"{other} is at most {number(self.largest, 2)} from our eval output{shared}."


@dataclass(frozen=True)
class Training:
    """One channel's statistics over a stream, and what both modes make of its last batch.

    `groups` has a row for each batch, with the statistics of some evenly spaced samples. `ours` and
    `torch` have the start, then an entry per batch, and come from every value. The last batch's
    eval output is at most `between_modes` from its train output, and at most `from_torch` and
    `from_batch_norm` from the eval outputs of torch's two modules.
    """

    schedule: Schedule
    groups: Stats
    ours: Stats
    torch: Stats
    drawn: Window
    x: Array
    outputs: dict[str, Output]
    between_modes: Distance
    from_torch: Distance
    from_batch_norm: Distance
    omission: str

    @property
    def start_share(self) -> Array:
        """How much of the starting value is left in the running statistics after each batch."""
        return (1 - (self.schedule.momentum or 0.0)) ** np.arange(self.schedule.batches + 1)

    @property
    def biased_var(self) -> Array:
        """What the running variance would be without its factor M / (M - 1)."""
        left = self.start_share * self.ours.var[0]
        with np.errstate(all="ignore"):
            return left + (self.ours.var - left) * (1 - 1 / self.drawn.layout.group_size)  # type: ignore[no-any-return]

    @property
    def sentence(self) -> str:
        mean, var = (float(part[-1]) for part in self.ours)
        batches = "1 batch" if self.schedule.batches == 1 else f"{self.schedule.batches} batches"
        if not math.isfinite(mean + var):
            return "A NaN or an infinity has reached the running statistics, and never leaves them."
        ours = f"a running mean of {number(mean, 6)} and a running variance of {number(var, 6)}"
        theirs = "torch has {} and {}.".format(*(number(part[-1], 6) for part in self.torch))
        if not np.isfinite([part[-1] for part in self.torch]).all():
            theirs += " That is an overflow of its dtype."
        if self.schedule.momentum is None:
            return (
                f"momentum=None never updates: after {batches} there is still {ours}; {theirs} "
                "BatchNorm would average instead."
            )
        return (
            f"After {batches} we have {ours}; {theirs} The starting values still make up "
            f"{number(round(100 * self.start_share[-1], 2), 2)}% of them."
        )

    @property
    def unbiased_sentence(self) -> str:
        size = self.drawn.layout.group_size
        if self.schedule.momentum is None:
            return ""
        return (
            f"The running variance is unbiased: it follows σ² × {size:,}/{size - 1:,}, which is "
            f"{number(100 / (size - 1), 2)}% above the σ² that training uses."
        )

    @property
    def eval_sentence(self) -> str:
        others = {
            "Our train output": self.between_modes,
            "torch's eval output": self.from_torch,
            f"With the same buffers, BatchNorm{self.drawn.layout.dims}d's": self.from_batch_norm,
        }
        return " ".join(distance.sentence(name) for name, distance in others.items())

    @property
    def dots_omission(self) -> str:
        shown, total = self.groups.mean.shape[1], self.drawn.layout.samples
        return f"Dots show {shown:,} of a batch's {total:,} samples." if shown < total else ""

    @property
    def drawn_omission(self) -> str:
        (samples, values), total = self.x.shape, self.drawn.layout.samples
        parts = [f"{samples} of {total:,} samples"] * (samples < total)
        parts += [f"{values} evenly spaced values of each sample"] * (
            values < self.drawn.layout.group_size
        )
        return f"Drawn: {', and '.join(parts)}." if parts else ""


def train(
    case: Case, samples: range, channel: int, schedule: Schedule, start: Stats | None = None
) -> Training:
    """Run our update and torch's module side by side, and keep the outputs of `samples`.

    Channels are independent, so one is enough. `start` holds every channel's buffers.
    """
    if case.layout.group_size < 2:
        raise InstNormError(
            f"Training needs at least 2 values in a group, but {case.layout} gives it 1, so only "
            "eval mode can run on this tensor. Use one with a longer spatial axis."
        )
    buffers = Stats(*(float(part[channel]) for part in start)) if start else Stats(0.0, 1.0)
    drawn = Window(case.layout, samples, range(channel, channel + 1))
    return _train(case, drawn, schedule, buffers)


def batches(x: Tensor, schedule: Schedule) -> Iterator[Tensor]:
    """`x`, which is (N, 1, ...), then copies with each sample shifted and stretched a little."""
    mean, var = (as_floats(part).ravel() for part in group_stats(x))
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        pooled = var.mean() + mean.var()
    std = math.sqrt(pooled) if 0 < pooled < math.inf else 1.0
    yield x
    for step in range(1, schedule.batches):
        drift = schedule.drift * step
        shift, stretch = rng.standard_normal((2, len(x)))
        with np.errstate(all="ignore"):
            scale = (1 + drift) * np.exp(_STRETCH_NOISE * stretch)
            centre = mean + std * (drift + _SHIFT_NOISE * shift)
        old, ones, weight, bias = map(torch.from_numpy, (mean, np.ones(len(x)), scale, centre))
        yield kernel_for(x).rescale(x, old, ones, 0.0, weight, bias)  # (x - old) * weight + bias


@remembered
def _train(case: Case, drawn: Window, wanted: Schedule, start: Stats) -> Training:
    layout, channel = case.layout, drawn.channels.start
    x = case.x.reshape(layout.samples, layout.channels, *layout.spatial)
    x = x[:, channel : channel + 1].contiguous()
    schedule = replace(wanted, batches=min(wanted.batches, max(1, STREAM_VALUES // x.numel())))
    first = drawn.groups[:1]
    affine = {"weight": case.group_weight[first], "bias": case.group_bias[first]}
    state = affine | {"running_mean": [start.mean], "running_var": [start.var]}
    module = _module(layout.torch_class, case, schedule, state)
    running = Stats([start.mean], [start.var])
    dots = evenly_spaced(layout.samples, _DOTS // schedule.batches)
    groups, ours, theirs = [], [start], [_buffers(module)]
    for batch in batches(x, schedule):
        running = update_running_stats(running, batch, momentum=schedule.momentum)
        module(batch)
        groups.append([as_floats(part)[dots, 0] for part in group_stats(batch)])
        ours.append(Stats(running.mean.item(), running.var.item()))
        theirs.append(_buffers(module))

    options: dict[str, Any] = {"eps": case.eps, **affine}
    trained, evaluated = Case.of(batch, **options), Case.of(batch, running=running, **options)
    twin = _module(f"BatchNorm{layout.dims}d", case, schedule, module.state_dict())
    twin.eps = case.eps or math.ulp(0)  # torch 2.11's BatchNorm refuses 0.
    rows = slice(drawn.samples.start, drawn.samples.stop)
    columns = evenly_spaced(layout.group_size, _DRAWN_VALUES)

    def distance(other: Tensor) -> Distance:
        return Distance(largest_distance(evaluated.y, other), non_finite(other))

    omissions = {
        f"This channel has {x.numel():,} values, so the stream stops after {schedule.batches} of "
        f"the {wanted.batches} batches.": schedule != wanted,
        f"A module has one γ and β for each channel, so all samples use those of sample "
        f"{rows.start}.": case.per_sample,
    }
    return Training(
        schedule,
        Stats(*np.swapaxes(groups, 0, 1)),
        Stats(*np.transpose(ours)),
        Stats(*np.transpose(theirs)),
        drawn,
        as_floats(trained.rows(batch)[rows, columns]),
        {"train": _output(trained, rows, columns), "eval": _output(evaluated, rows, columns)},
        between_modes=distance(trained.y),
        from_torch=distance(module.eval()(batch)),
        from_batch_norm=distance(twin.eval()(batch)),
        omission=" ".join(filter(omissions.get, omissions)),
    )


def _module(name: str, case: Case, schedule: Schedule, state: dict[str, Any]) -> Any:
    """One of torch's tracking modules, for one channel."""
    module = getattr(torch.nn, name)(
        1,
        eps=case.eps,
        momentum=schedule.momentum,
        affine=True,
        track_running_stats=True,
        device=case.x.device,
        dtype=case.parameter_dtype,
    ).requires_grad_(False)
    for key, values in state.items():
        getattr(module, key).copy_(torch.as_tensor(values, dtype=case.parameter_dtype))
    return module


def _buffers(module: Any) -> Stats:
    return Stats(module.running_mean.item(), module.running_var.item())


def _output(case: Case, rows: slice, columns: Array) -> Output:
    mean, std = case.output_stats.mean, np.sqrt(case.output_stats.var)
    good = np.isfinite(mean) & np.isfinite(std)
    summary = ""
    if good.any():
        means, stds = (_range(values[good]) for values in (mean, std))
        summary = f"Each sample's output has a mean of {means} and a σ of {stds}."
    if not good.all():
        blank = count(int((~good).sum()), "sample")
        summary += (
            f" The output has {non_finite(case.y)}. {blank} without a finite σ can't be drawn."
        )
    y = as_floats(case.rows(case.y)[rows, columns])
    return Output(y, mean[rows], std[rows], summary.strip())


def _range(values: Array) -> str:
    low, high = (round(float(end), 2) for end in (values.min(), values.max()))
    return number(low) if low == high else span(low, high)

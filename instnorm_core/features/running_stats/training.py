"""Training on a stream of batches made from one channel of a tensor, and then eval mode."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.measure.tolerance import largest_distance
from instnorm_core.measure.window import Window
from instnorm_core.norm.case import Case, remembered
from instnorm_core.norm.normalization import Stats, group_stats
from instnorm_core.norm.running import update_running_stats
from instnorm_core.wording import count, number, span

MODES = ("train", "eval")
BATCH_VALUES = 65_536
_FEWEST_VALUES = 1024  # Of a group. Beyond that, samples are left out instead.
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
class Training:
    """One channel's statistics over a stream, and what both modes make of its last batch.

    `groups` is (batches, samples). `ours` and `torch` have the start, then an entry per batch.
    The last batch's eval output is at most `between_modes` from its train output, and at most
    `from_torch` and `from_batch_norm` from the eval outputs of torch's two modules.
    """

    schedule: Schedule
    group_size: int
    groups: Stats
    ours: Stats
    torch: Stats
    drawn: Window
    x: Array
    outputs: dict[str, Output]
    between_modes: float
    from_torch: float
    from_batch_norm: float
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
            return left + (self.ours.var - left) * (1 - 1 / self.group_size)  # type: ignore[no-any-return]

    @property
    def sentence(self) -> str:
        mean, var = (float(part[-1]) for part in self.ours)
        batches = "1 batch" if self.schedule.batches == 1 else f"{self.schedule.batches} batches"
        if not math.isfinite(mean + var):
            return "A NaN or an infinity has reached the running statistics, and never leaves them."
        ours = f"a running mean of {number(mean, 6)} and a running variance of {number(var, 6)}"
        theirs = "torch has {} and {}.".format(*(number(part[-1], 6) for part in self.torch))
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
        size = self.group_size
        if self.schedule.momentum is None:
            return ""
        return (
            f"The running variance is unbiased: it follows σ² × {size:,}/{size - 1:,}, which is "
            f"{number(100 / (size - 1), 2)}% above the σ² that training uses."
        )

    @property
    def eval_sentence(self) -> str:
        if not np.isfinite([output.y for output in self.outputs.values()]).all():
            return ""
        return (
            f"Switching modes moves a value by up to {number(self.between_modes)}. In eval mode we "
            f"differ from torch by at most {number(self.from_torch, 2)}, and from its "
            f"BatchNorm{self.drawn.layout.dims}d, given the same buffers, by at most "
            f"{number(self.from_batch_norm, 2)}."
        )

    @property
    def drawn_omission(self) -> str:
        (samples, values), total = self.x.shape, self.drawn.layout.samples
        parts = [f"{samples} of {total:,} samples"] * (samples < total)
        parts += [f"{values} evenly spaced values of each sample"] * (values < self.group_size)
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
    values = as_floats(x).reshape(len(x), -1)
    mean, var = group_stats(values, batched=False)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        centred = values - mean[:, None]
        pooled = var.mean() + mean.var()
    std = math.sqrt(pooled) if 0 < pooled < math.inf else 1.0
    yield x
    for step in range(1, schedule.batches):
        drift = schedule.drift * step
        shift, stretch = rng.standard_normal((2, len(x), 1))
        with np.errstate(all="ignore"):
            batch = centred * ((1 + drift) * np.exp(_STRETCH_NOISE * stretch))
            batch += mean[:, None] + std * (drift + _SHIFT_NOISE * shift)
        yield torch.from_numpy(batch).to(x).reshape(x.shape)


@remembered
def _train(case: Case, drawn: Window, schedule: Schedule, start: Stats) -> Training:
    layout, channel = case.layout, drawn.channels.start
    x, kept = _channel(case, drawn)
    affine = {"weight": case.weight[[channel]], "bias": case.bias[[channel]]}
    state = affine | {"running_mean": [start.mean], "running_var": [start.var]}
    module = _module(layout.torch_class, case, schedule, state)
    running = Stats([start.mean], [start.var])
    groups, ours, theirs = [], [start], [_buffers(module)]
    for batch in batches(x, schedule):
        running = update_running_stats(running, batch, momentum=schedule.momentum)
        module(batch)
        groups.append([as_floats(part)[:, 0] for part in group_stats(batch)])
        ours.append(Stats(running.mean.item(), running.var.item()))
        theirs.append(_buffers(module))

    options: dict[str, Any] = {"eps": case.eps, **affine}
    trained, evaluated = Case.of(batch, **options), Case.of(batch, running=running, **options)
    twin = _module(f"BatchNorm{layout.dims}d", case, schedule, module.state_dict())
    twin.eps = case.eps or math.ulp(0)  # torch 2.11's BatchNorm refuses 0.
    size = trained.layout.group_size
    rows = slice(drawn.samples.start - kept.start, drawn.samples.stop - kept.start)
    columns = evenly_spaced(size, _DRAWN_VALUES)
    omission = (
        f"The stream uses {size:,} evenly spaced values of each group's {layout.group_size:,}. "
        * (size < layout.group_size)
        + f"It has {len(kept):,} of the {layout.samples:,} samples." * (len(kept) < layout.samples)
    )
    return Training(
        schedule,
        size,
        Stats(*np.swapaxes(groups, 0, 1)),
        Stats(*np.transpose(ours)),
        Stats(*np.transpose(theirs)),
        drawn,
        as_floats(trained.rows(batch))[rows, columns],
        {"train": _output(trained, rows, columns), "eval": _output(evaluated, rows, columns)},
        between_modes=largest_distance(evaluated.y, trained.y),
        from_torch=largest_distance(evaluated.y, module.eval()(batch)),
        from_batch_norm=largest_distance(evaluated.y, twin.eval()(batch)),
        omission=omission.strip(),
    )


def _channel(case: Case, drawn: Window) -> tuple[Tensor, range]:
    """The channel as a batch of its own, thinned to `BATCH_VALUES`, and the samples in it."""
    layout = case.layout
    width = min(layout.group_size, max(_FEWEST_VALUES, BATCH_VALUES // layout.samples))
    height = min(layout.samples, BATCH_VALUES // width)
    top = min(drawn.samples.start, layout.samples - height)
    block = case.x.reshape(layout.samples, layout.channels, -1)[top : top + height]
    columns = torch.from_numpy(evenly_spaced(layout.group_size, width))
    values = block[:, drawn.channels.start, columns]
    return values.reshape(height, *[1] * layout.dims, width), range(top, top + height)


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
        summary += f" NaN or infinite output leaves {count(int((~good).sum()), 'sample')} blank."
    y = as_floats(case.rows(case.y))[rows, columns]
    return Output(y, mean[rows], std[rows], summary.strip())


def _range(values: Array) -> str:
    low, high = (round(float(end), 2) for end in (values.min(), values.max()))
    return number(low) if low == high else span(low, high)

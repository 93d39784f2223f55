"""x and y with their axes lined up, for the causes that no line in each group can describe."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Findings
from instnorm_core.features.diagnose.fits import Distances
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.norm.normalization import instance_norm

_PLACES = 400


class Imitation(NamedTuple):
    """The output that a fault would give, up to `slack` in each group."""

    findings: Findings
    output: Tensor
    slack: Array | float = 0.0


@dataclass(frozen=True)
class Pair:
    """`x` and `y` are (N, C, ...). `errors` says how far y is from what was intended."""

    seen: Evidence
    formula: Formula
    errors: Distances
    allowed: Array  # For each group, the error that rounding explains.
    places: Array  # Some positions in a group: from all over, and from where y is wrong.

    @classmethod
    def of(cls, seen: Evidence, formula: Formula, errors: Distances, allowed: Array) -> "Pair":
        wrong = np.flatnonzero(errors.by_position > 0)
        places = evenly_spaced(seen.size, _PLACES), wrong[evenly_spaced(len(wrong), _PLACES)]
        return cls(seen, formula, errors, allowed, np.union1d(*places))

    def with_eps(self, eps: float) -> "Pair":
        return replace(self, formula=replace(self.formula, eps=eps))

    @cached_property
    def x(self) -> Tensor:
        """In float32 at least, so that an imitation adds no rounding of its own."""
        x = self.seen.alignment.x
        return x.to(self.y.device, torch.promote_types(x.dtype, torch.float32))

    @property
    def y(self) -> Tensor:
        return self.seen.alignment.y

    @cached_property
    def worst(self) -> tuple[int, int]:
        """The sample and the channel of the wrong group with the largest error."""
        errors = self.errors
        group = int(np.where(errors.wrong > 0, errors.largest, 0).argmax())
        return divmod(group, int(errors.wrong.shape[1]))

    @cached_property
    def worst_values(self) -> tuple[Array, Array]:
        """x and y at `places` in the worst group."""
        x, y = (as_floats(rows[self.worst][self.places]) for rows in self.seen.alignment.rows)
        return x, y

    @cached_property
    def expected(self) -> Tensor:
        """What y should be."""
        return self.scaled(self.x, self.formula.mean, self.formula.var)

    def scaled(self, x: Tensor, mean: Array, var: Array) -> Tensor:
        """Any (N, C, ...) part of x, normalized by these statistics, with the intended γ and β."""
        formula = self.formula
        rows = x.reshape(1, mean.size, -1)
        weight, bias, mean, var = (
            np.nan_to_num(part).ravel() for part in (formula.weight, formula.bias, mean, var)
        )
        running = mean, var
        y = instance_norm(rows, eps=formula.eps, weight=weight, bias=bias, running=running)  # type: ignore[arg-type]
        return y.view(x.shape)

    def expected_at(self, groups: tuple[Array | int, ...], x: Tensor) -> Tensor:
        """What y should be for some values of x, on the host. `groups` indexes their groups."""
        formula = self.formula
        parts = formula.mean, formula.line(self.seen)[0], formula.bias
        mean, slope, bias = (torch.tensor(part[groups]) for part in parts)
        return (x.cpu().double() - mean) * slope + bias

    @cached_property
    def sample(self) -> Tensor:
        """What y should be in the alignment's sample."""
        alignment = self.seen.alignment
        return self.expected_at(alignment.sampled[:2], alignment.sample[0])

    def resembles(self, output: Tensor) -> bool:
        """Whether an imitation of the alignment's sample is close enough to be made whole."""
        y = self.seen.alignment.sample[1]
        before, after = ((y - z).abs().nan_to_num().max() for z in (self.sample, output))
        return bool(after < before / 2)

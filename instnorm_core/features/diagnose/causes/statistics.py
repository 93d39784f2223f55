"""Causes that take the statistics from other values than the group's own."""

from collections.abc import Iterator
from itertools import pairwise, product
from math import log2, prod

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.fits import fit
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.free_lines import can_be_tested, with_free_lines
from instnorm_core.features.diagnose.pair import Imitation, Pair
from instnorm_core.features.diagnose.rounding import margins
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.measure.sampling import evenly_spaced
from instnorm_core.norm.normalization import group_stats
from instnorm_core.wording import count, listed, number

_FEW_CHANNELS = 8  # Enough for a first look at whether a sample starts or ends with padding.


class RunningStats(Cause):
    name = "running_stats"
    known_for = "torch in eval mode with track_running_stats=True; its ONNX exports keep them"

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        fits, fix = seen.fits, seen.code.layer
        if formula.findings or not seen.alignment.has_channels:
            return
        if not formula.size:
            how = "each group's own statistics were used, in place of the running ones"
            yield self.changed(formula, how, fix, mean=fits.mean, var=fits.var, size=seen.size)
        if ((fits.slope == 1) & (fits.level == fits.mean)).all():
            return  # y = x is `unwritten`.
        how = "the running statistics of an untrained layer were used: mean 0 and variance 1"
        fresh = {"mean": seen.pick(0.0), "var": seen.pick(1.0)}
        yield self.changed(formula, how, fix, **fresh, size=0, rare=True)
        if can_be_tested(seen) and seen.sloped.any():
            # The first sample's statistics only set the units in which the lines are fitted.
            mean, var = (seen.pick(np.nan_to_num(a[:1], posinf=0)) for a in seen.all_fits[:2])
            how = "each channel has fixed statistics, as in a tracking layer's eval mode"
            also = " (BatchNorm with its own γ and β would look the same)"
            how += also if formula.size else ", but not the intended ones"
            fixed = self.changed(
                formula, how, fix, mean=mean, var=np.where(var > 0, var, 1), size=0
            )
            yield with_free_lines(fixed, seen)


class Padding(Cause):
    name = "padding"
    known_for = "batches of unequal lengths, fixed-size inputs, and masked norms"

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        """Zeros that x doesn't have shrink its mean and its mean square by one factor."""
        fits, sloped = seen.fits, seen.sloped
        if formula.findings or not (formula.size and seen.alignment.has_channels and sloped.any()):
            return
        mean = fits.mean - (fits.level - formula.bias) / fits.slope
        square = (formula.weight / fits.slope) ** 2 - formula.eps + mean**2
        own_square = fits.var + fits.mean**2
        farthest = np.where(sloped, abs(fits.mean) / seen.std, 0).argmax()
        shares = np.median((square / own_square)[sloped]), (mean / fits.mean).flat[farthest]
        for size in dict.fromkeys(round(seen.size / share) for share in shares if 1e-4 < share < 1):
            if (share := seen.size / size) < 1:
                how = f"the statistics are those of x padded with zeros, from {seen.size:,} to "
                how += f"{'about ' * (size * seen.unit > 0.25)}{count(size, 'value')} in a group"
                fix = f"{seen.code.statistics}  # Of x before it is padded."
                mean, var = share * fits.mean, share * (own_square - share * fits.mean**2)
                bits = log2(min(size, 1 / seen.unit))
                yield self.changed(formula, how, fix, mean=mean, var=var, bits=bits, rare=True)

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        """Padding that x has, and that the statistics leave out."""
        x, y = pair.x, pair.y
        last = x[pair.worst].flatten()[-2:].tolist()
        fillers = dict.fromkeys([0, last[0]] if last[0] == last[-1] else [0])
        for tensor, filler in (*((x, value) for value in fillers), (y, 0)):
            ends = tensor[:, :_FEW_CHANNELS].flatten(2)[..., [0, -1]]
            if not (ends == filler).all(dim=1).any():
                continue
            valid = (tensor != filler).any(dim=1, keepdim=True)
            sizes = valid.flatten(1).sum(dim=1).tolist()
            if min(sizes) < 2:
                continue
            parts = (
                _statistics(a.flatten(1)[None, :, b.flatten()])
                for a, b in zip(x, valid, strict=True)
            )
            mean, var = map(np.concatenate, zip(*parts, strict=True))
            how = (
                f"the statistics leave out the padding, where {'y' if tensor is y else 'x'} is "
                f"{number(filler)}, and use {listed([f'{size:,}' for size in sizes], 4)} of each "
                f"group's {pair.seen.size:,} values"
            )
            fix = f"{pair.seen.code.layer}  # If the mask is meant, compare each sample unpadded."
            yield Imitation(self.found(how, fix), pair.scaled(x, mean, var).where(valid, y))


class Tiles(Cause):
    name = "tiles"
    known_for = "tiled and sliding-window inference, and audio that is processed in chunks"
    _PENCILS = 48  # Rows of values along an axis, on which its cuts are sought.
    _MOST_CUTS = 64  # On one axis.
    _MOST_TILES = 4096
    _OVERLAPS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        x, cuts = pair.x, []
        for axis in range(2, x.ndim):
            if not (edges := self._edges(pair, axis)):
                return
            cuts.append([slice(*ends) for ends in pairwise(edges)])
        if not 1 < prod(map(len, cuts)) <= self._MOST_TILES:
            return
        tiles = list(product(*cuts))
        if len(tiles) == 2 and not _statistics(_tile(x, tiles[1]))[1].any():
            return  # A constant second tile is padding.
        overlap, output = self._overlap(pair, tiles[0]), torch.empty_like(x)
        for tile in tiles:
            statistics = _statistics(_tile(x, tile, overlap))
            _tile(output, tile).copy_(pair.scaled(_tile(x, tile), *statistics))
        grid, size = (" × ".join(map(str, s)) for s in (map(len, cuts), (t.stop for t in tiles[0])))
        how = f"x was cut into {grid} tiles, the first of {size} values, and each was normalized "
        how += f"with {overlap} more on every side" if overlap else "alone"
        fix = f"{pair.seen.code.statistics}  # Of the whole x, and the same for every tile."
        yield Imitation(self.found(how, fix), output)

    def _edges(self, pair: Pair, axis: int) -> list[int]:
        """Where y's line breaks along an axis, with both ends. None are found if it always does."""
        x, y = pair.x.movedim(axis, -1), pair.y.movedim(axis, -1)
        length, rows = x.shape[-1], x.shape[:-1]
        chosen = np.unravel_index(evenly_spaced(prod(rows), self._PENCILS), rows)
        formula, seen = pair.formula, pair.seen
        allowed = 2 * margins(formula, seen, formula.line(seen)[0])[2][chosen[:2]]
        where = [torch.from_numpy(index)[:, None] for index in chosen]

        def is_line(start: int, stop: int) -> bool:
            places = torch.from_numpy(start + evenly_spaced(stop - start, 64))
            scatter = fit(x[*where, places][None], y[*where, places][None]).scatter[0]
            return stop - start < 3 or not (scatter > allowed).any()

        edges = [0]
        while not is_line(start := edges[-1], length):
            low, high = start + 2, length  # Any two values lie on a line, so it takes three.
            if len(edges) > self._MOST_CUTS or (length > 8 and not is_line(start, start + 3)):
                return []
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if is_line(start, middle) else (low, middle)
            edges.append(low)
        return [*edges, length]

    def _overlap(self, pair: Pair, tile: tuple[slice, ...]) -> int:
        """The margin around a tile whose statistics best give its line, in the worst group."""
        x, y = (tensor[pair.worst][None, None] for tensor in (pair.x, pair.y))
        own = fit(_tile(x, tile).flatten(2), _tile(y, tile).flatten(2))
        weight, bias = pair.formula.weight[pair.worst], pair.formula.bias[pair.worst]
        errors = {}
        for overlap in self._OVERLAPS:
            mean, var = _statistics(_tile(x, tile, overlap))
            slope = weight / np.sqrt(var + pair.formula.eps)
            shift = slope * (own.mean - mean) + bias - own.level
            errors[overlap] = (abs(shift) + abs(slope - own.slope) * own.reach).item()
            if errors[overlap] <= pair.allowed[pair.worst]:
                break
        return min(errors, key=errors.__getitem__)


def _tile(x: Tensor, sides: tuple[slice, ...], overlap: int = 0) -> Tensor:
    widened = (slice(max(0, side.start - overlap), side.stop + overlap) for side in sides)
    return x[slice(None), slice(None), *widened]


def _statistics(x: Tensor) -> tuple[Array, Array]:
    """Those of (N, C, ...), even where a group has one value."""
    rows = x.flatten(2)
    mean, var = group_stats(rows if rows.shape[2] > 1 else rows.expand(-1, -1, 2))
    return as_floats(mean), as_floats(var)

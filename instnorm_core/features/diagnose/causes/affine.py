"""Another γ and β, or the intended ones applied in the wrong way."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from math import prod

import numpy as np
import torch
from torch import Tensor

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.causes.cause import Cause
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Code, Findings
from instnorm_core.features.diagnose.fits import fit
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.free_lines import can_be_tested, with_free_lines
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.wording import listed, number


class Affine(Cause):
    name = "affine"
    known_for = (
        "Keras and Flax, which learn γ and β by default; and kernels that index them wrongly"
    )

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        if formula.rare:
            return
        if (formula.weight != 1).any() or formula.bias.any():
            fix = f"y = normalized{seen.code.affine}"
            for how, *slip in chain(self._slips(*seen.parameters), self._rounded(seen)):
                weight, bias = map(seen.pick, slip)
                yield self.changed(formula, how, fix, weight=weight, bias=bias)
                if len(formula.findings) > 1:
                    break  # Beside two other causes, only the usual slip is worth a try.
        # With one sample, free lines absorb every other cause but those that give NaN or β.
        alone = len(formula.mean) > 1 or formula.findings.keys() <= {"overflow"}
        blank = not (seen.sloped.any() or "overflow" in formula.findings)  # γ = 0 fits any such y.
        if can_be_tested(seen) and alone and formula.size and not blank:
            fitted = with_free_lines(formula, seen)
            yield self.changed(fitted, self._measured(fitted, formula), self._loading(seen))

    @staticmethod
    def _slips(weight: Array, bias: Array) -> Iterator[tuple[str, Array | float, Array | float]]:
        yield "γ and β were left out", 1.0, 0.0
        yield "γ was left out", 1.0, bias
        yield "β was left out", weight, 0.0
        yield "γ and β were applied twice", weight * weight, weight * bias + bias
        yield "1 + γ was used in place of γ", 1 + weight, bias
        yield "γ and β were swapped", bias, weight
        yield "β was added before γ was applied", weight, weight * bias
        yield "β was subtracted", weight, -bias
        yield "every channel got the first channel's γ and β", weight[:, :1], bias[:, :1]
        if (samples := len(weight)) > 1:
            first = np.arange(samples)[:, None] == 0
            yield "γ and β reach sample 0 alone", np.where(first, weight, 1), bias * first
            yield "every sample got the first sample's γ and β", weight[:1], bias[:1]
            interleaved = (part[0].repeat(samples).reshape(part.shape) for part in (weight, bias))
            how = "γ and β were spread over the batch with repeat_interleave in place of repeat"
            yield how, next(interleaved), next(interleaved)

    @staticmethod
    def _rounded(seen: Evidence) -> Iterator[tuple[str, Array, Array]]:
        """As from a 16-bit checkpoint. Where y has 16 bits too, that is ordinary rounding."""
        for dtype in (torch.float16, torch.bfloat16) if seen.computed.itemsize > 2 else ():
            weight, bias = (as_floats(torch.tensor(part).to(dtype)) for part in seen.parameters)
            yield f"γ and β were rounded to {dtype_name(dtype)}", weight, bias

    @staticmethod
    def _measured(fitted: Formula, intended: Formula) -> str:
        """The recovered values, from the first channel in which they differ much."""
        change = abs(fitted.weight - intended.weight) + abs(fitted.bias - intended.bias)
        start = int((change.max(axis=0) > change.max() / 100).argmax())
        texts = (_listed(part[0, start:]) for part in (fitted.weight, fitted.bias))
        return f"from channel {start} on, " * bool(start) + "γ is {}, and β is {}".format(*texts)

    @staticmethod
    def _loading(seen: Evidence) -> str:
        case = seen.code.case
        if case.per_sample:
            return f"y = normalized{seen.code.affine}"
        given = {"weight": case.layer.weight, "bias": case.layer.bias}
        return "\n".join(
            f"norm.{name} = "
            + ("None" if values is None else f"torch.nn.Parameter(torch.as_tensor({name}).to(x))")
            for name, values in given.items()
        )

    def alignments(self, x: Tensor, y: Tensor, code: Code) -> Iterator[Alignment]:
        """Once a misplaced γ and β are taken out of y, it is linear in x again."""
        if not (code.case.affine and y.shape == x.shape):
            return
        if code.case.channels_last:
            x, y = x.movedim(-1, 1), y.movedim(-1, 1)
        whole = Alignment.along(x, y, {})
        (xs, ys), places = whole.sample, torch.from_numpy(whole.sampled[2])
        # Taking them out copies y, so the sample must first come much closer to straight lines.
        best, least = None, np.nansum(fit(xs, ys).rms) / 2
        for found, weight, bias in self._along_an_axis(x.shape, code):
            scale, shift = (part.expand(x.shape[2:]).take(places) for part in (weight, bias))
            if (bend := np.nansum(fit(xs, (ys - shift) / scale).rms)) < least and scale.all():
                best, least = (found, weight.to(y), bias.to(y)), bend
        if best:
            found, weight, bias = best
            yield replace(whole, y=(y - bias) / weight, findings=found, bare=True)

    def _along_an_axis(
        self, shape: torch.Size, code: Code
    ) -> Iterator[tuple[Findings, Tensor, Tensor]]:
        """γ and β indexed by the position on a spatial axis, in place of the channel."""
        case, channels = code.case, shape[1]
        weight, bias = torch.tensor(case.weight), torch.tensor(case.bias)
        for axis in () if case.per_sample else range(2, len(shape)):
            how = f"γ and β run along {case.layout.axes[axis - len(shape)]}, not along the channels"
            found = self.found(how, f"y = normalized{code.affine}")
            position = torch.arange(shape[axis]).view(-1, *[1] * (len(shape) - axis - 1))
            counted = torch.arange(prod(shape[2 : axis + 1])).view(*shape[2:axis], *position.shape)
            for index in (
                position % channels,
                position.clamp(max=channels - 1),
                counted % channels,
            ):
                yield found, weight[index], bias[index]


def _listed(values: Array, most: int = 4) -> str:
    shown = [number(round(value, 5)) for value in values[:most]]
    return listed(shown + [""] * (len(values) - most), most)  # The rest are only counted.

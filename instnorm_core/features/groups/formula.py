"""The formula with the numbers of one picked value."""

import math
from dataclasses import dataclass

from instnorm_core.measure.window import Pick
from instnorm_core.norm.case import Case
from instnorm_core.wording import digits_for, number


@dataclass(frozen=True)
class WorkedValue:
    """The formula's numbers for one value."""

    index: tuple[int, ...]
    x: float
    mean: float
    var: float
    eps: float
    affine: tuple[float, float] | None
    ours: float
    torch: float

    @property
    def latex(self) -> str:
        def tex(value: float, digits: int = 5) -> str:
            mantissa, _, exponent = number(value, digits).replace(",", "").partition("e")
            text = rf"{mantissa} \times 10^{{{exponent}}}" if exponent else mantissa
            return text.replace("∞", r"\infty").replace("NaN", r"\text{NaN}")

        def term(value: float, digits: int = 5) -> str:
            return f"({tex(value, digits)})" if value < 0 else tex(value, digits)

        digits = digits_for(self.mean, math.sqrt(self.var), 5)
        symbols = r"\frac{x - \mu}{\sqrt{\sigma^2 + \varepsilon}}"
        numbers = (
            rf"\frac{{{tex(self.x, digits)} - {term(self.mean, digits)}}}"
            rf"{{\sqrt{{{tex(self.var)} + {tex(self.eps)}}}}}"
        )
        if self.affine:
            symbols = rf"\gamma\,{symbols} + \beta"
            numbers = rf"{tex(self.affine[0])} \cdot {numbers} + {term(self.affine[1])}"
        return f"y = {symbols} = {numbers} = {tex(self.ours)}"


def worked_value(case: Case, pick: Pick) -> WorkedValue:
    index, group = pick.index(case.layout), pick.group(case.layout)
    return WorkedValue(
        index,
        case.x[index].item(),
        case.applied.mean[group],
        case.applied.var[group],
        case.eps,
        (case.group_weight[group], case.group_bias[group]) if case.affine else None,
        case.y[index].item(),
        case.torch_y[index].item(),
    )

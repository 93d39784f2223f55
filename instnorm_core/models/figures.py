"""The layers of one capture side by side."""

from collections.abc import Sequence

import numpy as np

from instnorm_core.models.float16 import FAILING_ERROR, FORMS
from instnorm_core.models.survey import LayerRow
from instnorm_core.plotting.depth import DepthChart
from instnorm_core.plotting.style import NEUTRAL, OURS, PALETTE, TORCH, Figure
from instnorm_core.wording import number, span

# The markers differ in shape, and some are open, since the forms often have the same error.
_FORM_LOOKS = (
    (TORCH, "circle"),
    (PALETTE[2], "square-open"),
    (PALETTE[3], "x"),
    (PALETTE[6], "diamond-open"),
)


def spread_chart(rows: Sequence[LayerRow]) -> Figure:
    """Each layer's smallest and largest σ, and its √ε."""
    ranges = np.array([row.std_range for row in rows])
    floors = np.sqrt([row.eps or np.nan for row in rows])
    chart = DepthChart([row.name for row in rows], np.append(ranges, floors))
    facts = [f"σ from {span(*row.std_range)}" for row in rows]
    chart.add("smallest to largest σ", ranges, facts, OURS)
    chart.add_level("√ε", floors, NEUTRAL)
    return chart.figure("Range of σ in each layer", "σ")


def float16_chart(rows: Sequence[LayerRow]) -> Figure:
    """Each layer's largest error in float16, for each way of computing it."""
    errors = np.array([row.float16_errors for row in rows])
    chart = DepthChart([row.name for row in rows], np.append(errors, FAILING_ERROR))
    for form, values, look in zip(FORMS, errors.T, _FORM_LOOKS, strict=True):
        chart.add(form, values, [f"{form}: {number(v, 2)}" for v in values], *look, joined=False)
    chart.add_level("", FAILING_ERROR, NEUTRAL)
    return chart.figure("Error in float16 (above the dotted line, it fails)", "largest error, in σ")

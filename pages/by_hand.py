"""Can a plain loop reproduce torch, in every layout?"""

import numpy as np
import streamlit as st

from instnorm_core.data.settings import Source
from instnorm_core.features.by_hand.check import WORKED_LAYOUTS, gap_to_batch_of_one, hand_check
from instnorm_core.wording import number
from instnorm_ui import link, sidebar
from instnorm_ui.link import folded
from instnorm_ui.text import code, note, say, table, title

seed, eps = sidebar.seed(), sidebar.eps()
checks = [hand_check(layout, seed, eps) for layout in WORKED_LAYOUTS]

title("Can a plain loop reproduce torch?")
largest = number(max(check.gap for check in checks), 2)
say(f"In all six layouts, a NumPy loop over the groups is within **{largest}** of torch.")
rows = [
    {
        "input": str(check.layout),
        "torch class": check.layout.torch_class,
        "means, variances": f"{check.layout.groups} of each",
        "values behind each": str(check.layout.group_size),
        "gap with ε": number(check.gap, 2),
        "gap without ε": number(check.gap_without_eps, 2),
    }
    for check in checks
]
table(rows)
note(
    f"Standard normal float32 data on the CPU, with the sidebar's seed and ε = {number(eps)}.",
    "The last column is no failure: torch divides by √(σ² + ε), so a loop that leaves ε out "
    "computes something slightly different.",
    "The shape (2, 3, 4) appears twice, because rank alone doesn't say whether the first "
    "axis is a batch.",
)

for i, check in enumerate(checks):
    layout = check.layout
    if section := folded(f"{layout.torch_class} on {layout}", f"worked{i + 1}"):
        with section:
            code(check.code)
            for pair in (
                {"Means": check.mean, "Variances": check.var},
                {"The loop's output": check.by_loop, "torch's output": check.by_torch},
            ):
                for column, (name, values) in zip(st.columns(2), pair.items(), strict=True):
                    column.caption(name)
                    column.code(
                        np.array2string(
                            values, precision=5, floatmode="fixed", suppress_small=True
                        ),
                        None,
                    )
            st.button(
                "Load this shape into the sidebar",
                key=f"load_{i}",
                on_click=link.put,
                args=[
                    sidebar.link_values(
                        Source("standard normal", layout.shape, layout.batched, seed)
                    )
                ],
            )

gap = max(gap_to_batch_of_one(check, eps) for check in checks if not check.layout.batched)
say(
    "#### Unbatched is simply N = 1\n"
    "Give each unbatched input above a batch axis with `x[None]`, and torch's output changes by "
    f"**{number(gap)}**. So one formula covers all six layouts. For sample $n$ and channel $c$, "
    "over the $M = L$, $HW$ or $DHW$ values of that channel:",
)
st.latex(
    r"\mu_{nc} = \frac{1}{M} \sum_{i} x_{nci} \qquad "
    r"\sigma^2_{nc} = \frac{1}{M} \sum_{i} (x_{nci} - \mu_{nc})^2 \qquad "
    r"y_{nci} = \gamma_c \, \frac{x_{nci} - \mu_{nc}}{\sqrt{\sigma^2_{nc} + \varepsilon}} + \beta_c"
)

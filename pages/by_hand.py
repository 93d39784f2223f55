"""Can a plain loop reproduce torch, in every layout?"""

import numpy as np
import streamlit as st

from instnorm_core.data.settings import Source
from instnorm_core.features.by_hand.check import KIND, LAYOUTS, change_as_batch_of_one, hand_check
from instnorm_core.wording import number
from instnorm_ui import link, sidebar
from instnorm_ui.text import code, note, say, table, title

FORMULAS = (
    r"\mu_{nc} = \frac{1}{M} \sum_{i} x_{nci}",
    r"\sigma^2_{nc} = \frac{1}{M} \sum_{i} (x_{nci} - \mu_{nc})^2",
    r"y_{nci} = \gamma_c \frac{x_{nci} - \mu_{nc}}{\sqrt{\sigma^2_{nc} + \varepsilon}} + \beta_c",
)

seed, eps = sidebar.seed(), sidebar.eps()
checks = [hand_check(layout, seed, eps) for layout in LAYOUTS]

title("Can a plain loop reproduce torch?")
largest = number(max(check.error for check in checks), 2)
say(f"In all six layouts, a NumPy loop over the groups is within **{largest}** of torch.")
rows = [
    {
        "input": str(check.layout),
        "torch class": check.layout.torch_class,
        "groups": str(check.layout.groups),
        "values in each": str(check.layout.group_size),
        "error with ε": number(check.error, 2),
        "error without ε": number(check.error_without_eps, 2),
    }
    for check in checks
]
table(rows)
note(
    f"Standard normal float32 data on the CPU, with the sidebar's seed and ε = {number(eps)}.",
    "The last column is expected: torch divides by √(σ² + ε), so a loop that leaves ε out "
    "computes something slightly different.",
    "The shape (2, 3, 4) appears twice, because rank alone doesn't say whether the first "
    "axis is a batch.",
)

for i, check in enumerate(checks, 1):
    layout = check.layout
    if section := link.folded(f"{layout.torch_class} on {layout}", f"worked{i}"):
        with section:
            code(check.code)
            for pair in (
                {"Means": check.mean, "Variances": check.var},
                {"The loop's output": check.by_loop, "torch's output": check.by_torch},
            ):
                for column, (name, values) in zip(st.columns(2), pair.items(), strict=True):
                    with column:
                        note(name)
                        digits = np.array2string(
                            values, precision=5, floatmode="fixed", suppress_small=True
                        )
                        code(digits, None)
            tensor = sidebar.link_values(Source(KIND, layout.shape, layout.batched, seed))
            same = link.values() | tensor | {"affine": None}
            link.page_link("Open this input on Groups", "", same, icon=":material/grid_view:")

change = max(change_as_batch_of_one(check) for check in checks if not check.layout.batched)
say(
    "#### Unbatched is simply N = 1\n"
    "Give each unbatched input above a batch axis with `x[None]`, and torch's output changes by "
    f"**{number(change)}**. So one formula covers all six layouts. For sample $n$ and channel $c$, "
    "over the $M = L$, $HW$ or $DHW$ values of that channel:",
)
with st.container(horizontal=True, gap="medium"):
    for formula in FORMULAS:
        st.latex(formula, width="content")

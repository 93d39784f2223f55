"""Which values share a mean and a variance?"""

from functools import partial

import streamlit as st

from instnorm_core.features.groups.figures import statistics_maps
from instnorm_core.features.groups.formula import worked_value
from instnorm_core.features.groups.statistics import overview
from instnorm_core.measure.exports import statistics_file
from instnorm_core.measure.statistics import table
from instnorm_core.measure.thumbnails import thumbnails
from instnorm_core.measure.window import Window
from instnorm_core.plotting.sheet import DETAIL_VALUES, GRID_VALUES, sheet_figures
from instnorm_core.wording import count, number
from instnorm_ui import sidebar
from instnorm_ui.link import folded
from instnorm_ui.text import note, say

view = sidebar.view()
case, layout, pick = view.case, view.layout, view.pick

view.heading(
    "Which values share a mean and a variance?",
    f"The values in one frame do: **{count(layout.groups, 'group')}** of "
    f"**{layout.group_size:,} values** each, "
    + (
        "but in eval mode this layer uses each channel's running statistics."
        if case.running
        else "normalized separately."
    ),
)
grid = thumbnails(case, view.window, GRID_VALUES)
view.charts("grid", sheet_figures(grid), thumbnails=grid)
note(
    view.window.omission,
    grid.omission,
    "A frame stacks its depth slices from top to bottom." if layout.dims == 3 else "",
    "Hover to find a group in every chart. Click to pick a value, or type one in the sidebar.",
)

worked = worked_value(case, pick)
with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
    say(
        f"**x[{', '.join(map(str, worked.index))}]** becomes  \n"
        f"**{number(worked.ours, 8)}** here, and  \n**{number(worked.torch, 8)}** in torch.",
        width="content",
    )
    st.latex(worked.latex)
detail = thumbnails(case, Window.around(layout, pick, budget=1), DETAIL_VALUES)
view.charts("detail", sheet_figures(detail, pick), thumbnails=detail)
note(detail.omission)

statistics = overview(case)
view.charts("maps", statistics_maps(statistics))
note(statistics.sentence, statistics.mean.omission)

if section := folded("Table of every group", "table"):
    rows = table(case)
    digits = {name: st.column_config.NumberColumn(format="%.7g") for name in rows.columns[2:]}
    section.dataframe(
        rows, hide_index=True, column_config=digits, lazy=True, alt="Statistics of every group"
    )
    section.download_button(
        "Download CSV", partial(statistics_file, case), "groups.csv", on_click="ignore"
    )

"""Which values share a mean and a variance?"""

from functools import partial

import streamlit as st

from instnorm_core.features.groups.figures import statistics_maps
from instnorm_core.features.groups.formula import worked_value
from instnorm_core.features.groups.picked import picked_figures
from instnorm_core.features.groups.sheet import sheet, sheet_figures
from instnorm_core.features.groups.statistics import overview, spoilage
from instnorm_core.measure.exports import statistics_file
from instnorm_core.wording import count, number
from instnorm_ui import sidebar
from instnorm_ui.controls import groups as controls
from instnorm_ui.link import folded
from instnorm_ui.text import note, say

view = sidebar.view()
case, layout, pick = view.case, view.layout, view.pick
geometry, shared = view.settings.source.geometry, controls.is_shared()

view.heading(
    "Which values share a mean and a variance?",
    f"The values of one channel in one sample: **{count(layout.groups, 'group')}** of "
    f"**{layout.group_size:,} values** each, "
    + (
        "but in eval mode this layer uses each channel's running statistics."
        if case.running
        else "normalized separately."
    ),
)
# A lone group needs no sheet, and its own picture comes before the formula.
page = sheet(case, pick, controls.sort(), geometry) if layout.groups > 1 else None
first, formula, last = (st.container() for _ in range(3))
if page:
    with first:
        figures, remarks = sheet_figures(page, shared=shared)
        view.charts("sheet", figures, zoom=(page.sort, page.start))
        controls.sheet_controls(view, page)
        note("Click a picture to pick a value.", remarks, spoilage(case))

with last if page else first:
    figures, remarks = picked_figures(case, pick, geometry, shared=shared)
    view.charts("picked", figures)
    if layout.dims == 3:
        controls.slice_sliders(view, geometry)
    note(remarks, "" if page else spoilage(case))

worked = worked_value(case, pick)
with formula.container(horizontal=True, vertical_alignment="center", gap="medium"):
    say(
        f"**x[{', '.join(map(str, worked.index))}]** becomes  \n"
        f"**{number(worked.ours, 8)}** here, and  \n**{number(worked.torch, 8)}** in torch.",
        width="content",
    )
    # Unlike a displayed formula, an inline one wraps at its equals signs on a narrow screen.
    with st.container(key="formula", width="content"):
        say(rf"$\displaystyle {worked.latex}$")
    if not page:
        controls.scale_choice()

statistics = overview(case)
if page:
    view.charts("maps", statistics_maps(statistics))
note(statistics.sentence, statistics.mean.omission)

if section := folded("Table of the groups", "table"):
    with section:
        controls.group_table(view, page.thumbnails.groups if page else (0,))
    section.download_button(
        "Download CSV", partial(statistics_file, case), "groups.csv", on_click="ignore"
    )

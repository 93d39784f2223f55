"""The Groups page's controls. Those that move among groups or slices all just set the pick."""

import numpy as np
import streamlit as st

from instnorm_core.data.files import Geometry
from instnorm_core.features.groups.order import SORTS, landmarks, next_after
from instnorm_core.features.groups.sheet import Sheet
from instnorm_core.measure.planes import Plane, planes
from instnorm_core.measure.statistics import table
from instnorm_ui import link
from instnorm_ui.text import caption
from instnorm_ui.view import View

_SCALES = {"shared": "One scale", "separate": "Own scales"}


def sort() -> str:
    """What the sheet is sorted by. The control comes after the sheet, so this reads the link."""
    return str(link.checked("sort", "index", SORTS))


def is_shared() -> bool:
    """Whether before and after are drawn on one scale."""
    return bool(link.checked("scale", "shared", _SCALES) == "shared")


def scale_choice() -> None:
    link.choice("Scale", "scale", [*_SCALES], format_func=_SCALES.get, label_visibility="collapsed")


def sheet_controls(view: View, page: Sheet) -> None:
    """Sorting, the scale, jumps to notable groups, and the pages before and after `page`."""
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.markdown("Sort by", width="content")
        link.choice(
            "Sort by", "sort", [*SORTS], format_func=SORTS.get, label_visibility="collapsed"
        )
        scale_choice()
        for name, groups in landmarks(view.case, page.sort).items():
            target = next_after(groups, view.pick.group(view.layout))
            st.button(name, on_click=_pick_group, args=(view, target))
        if page.page_size < len(page.order):
            for name, arrow, step in (("Previous", "left", -1), ("Next", "right", 1)):
                start = page.start + step * page.page_size
                exists = 0 <= start < len(page.order)
                st.button(
                    f"{name} page",
                    icon=f":material/chevron_{arrow}:",
                    disabled=not exists,
                    on_click=_pick_group,
                    args=(view, page.order[start] if exists else 0),
                )


def slice_sliders(view: View, geometry: Geometry | None) -> None:
    """A slider for each of a volume's three slices."""
    spatial = view.layout.spatial
    index = [int(i) for i in np.unravel_index(view.pick.value, spatial)]

    def move(plane: Plane, key: str) -> None:
        index[plane.axis] = st.session_state[key]
        link.put({"value": int(np.ravel_multi_index(index, spatial))})

    row = st.container(horizontal=True, gap="medium")
    for plane in planes(view.layout, view.pick.value, geometry):
        if spatial[plane.axis] > 1:
            key = f"slice_{plane.axis}"
            st.session_state[key] = index[plane.axis]
            row.slider(
                f"Slice along {view.layout.axes[plane.axis - 3]}",
                max_value=spatial[plane.axis] - 1,
                key=key,
                on_change=move,
                args=(plane, key),
            )


def group_table(view: View, groups: tuple[int, ...]) -> None:
    """The statistics of `groups`. A click on a row picks its group."""
    rows = table(view.case).iloc[list(groups)]

    def clicked() -> None:
        for row, _ in st.session_state.group_table.selection.cells:
            _pick_group(view, groups[row])

    st.dataframe(
        rows,
        key="group_table",
        on_select=clicked,
        selection_mode="single-cell",
        hide_index=True,
        column_config={c: st.column_config.NumberColumn(format="%.7g") for c in rows.columns[2:]},
        alt="Statistics of the groups",
    )
    caption(
        "Click a row to pick its group.",
        "The rows are those of the sheet's page. The download has every group."
        * (len(groups) < view.layout.groups),
    )


def _pick_group(view: View, group: int) -> None:
    sample, channel = divmod(int(group), view.layout.channels)
    link.put({"sample": sample, "channel": channel})

"""A shelf is an uploader with the list of its files, one of which is chosen.

Streamlit's uploader only receives a file, and is emptied at once. So what is listed is exactly
what is kept, also after a reload. The link names the choice, under the shelf's key.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from instnorm_core.data.files import SUPPORTED
from instnorm_core.errors import InstNormError
from instnorm_core.markup import plain
from instnorm_ui import link
from instnorm_ui.state import action, context, tab, widget_value
from instnorm_ui.text import caption, notice
from instnorm_ui.uploads import TensorUpload, Upload

YOUR_FILE = "your file"
_DOUBLE_CLICK_SECONDS = 0.7
_GONE = ": the link's file was removed, or uploaded in another browser or before a server restart"

# What the server was started on. Only the launcher sets it, so no visitor can name a path.
launched: dict[str, Upload[Any]] = {}


def shelf(
    label: str,
    key: str,
    open_upload: Callable[[BinaryIO, str], Upload[Any]] = TensorUpload,
    *,
    on_choose: Callable[[], None] = lambda: None,
    on_empty: Callable[[], None] = lambda: None,
    check: Callable[[Any], None] = lambda _content: None,
    in_use: bool = True,
    replies: DeltaGenerator | None = None,
    help: str = f"Takes {SUPPORTED}.",
) -> None:
    """Draw the shelf. `chosen(key)` gives what is chosen on it.

    Args:
        label: The uploader's label.
        key: The shelf's name, and its key in the link.
        open_upload: Opens a file, given its content and its name.
        on_choose: Called when something is uploaded or chosen.
        on_empty: Called when the last file is removed.
        check: Raises InstNormError if a new upload shouldn't take the place of the last choice.
        in_use: False while the page shows other data, so that nothing looks chosen.
        replies: Where to say why a file was refused, if not above the list.
        help: The uploader's tooltip.
    """
    own = tab().browser.uploads[key]
    uploader_key = f"{key}_uploader_{tab().received}"

    def attempt(step: Callable[[], None]) -> Callable[[], None]:
        def callback() -> None:
            try:
                step()
            except InstNormError as error:
                tab().refusals[key] = str(error)

        return action(callback)

    def choose(name: str) -> None:
        if name in _options(key):  # Another tab may have removed it, which `chosen` then says.
            upload, index = _options(key)[name]
            upload.read(index)
        tab().refusals.pop(key, None)
        link.put({key: name})
        on_choose()

    def receive() -> None:
        # A click during the unpacking sends the file again, by then as a deleted one.
        if not isinstance(file := widget_value(uploader_key), UploadedFile):
            return
        tab().received += 1
        context().uploaded_file_mgr.remove_file(context().session_id, file.file_id)  # type: ignore[attr-defined]
        upload = open_upload(file, file.name)
        try:
            content = upload.read(upload.first)
            if _choice(key):
                check(content)
        except InstNormError as error:
            if not upload.contents and len(upload.labels) == 1:
                raise
            upload.refused = True  # But another of its arrays, or of its readings, may do.
            own[:] = [*(u for u in own if not (u.refused and u.name == upload.name)), upload]
            raise InstNormError(f"{error} {file.name} is listed, but isn't shown.") from None
        for older in [other for other in own if other.name == upload.name]:
            own.remove(older)
            upload.id = older.id
        own.append(upload)
        choose(f"{upload.id}-{upload.first}")

    def remove(upload_id: str) -> None:
        # The next file's button slides under the second click of a double click.
        if time.monotonic() < tab().removed_at + _DOUBLE_CLICK_SECONDS:
            return
        tab().removed_at = time.monotonic()
        own[:] = [upload for upload in own if upload.id != upload_id]
        mentions = (k for k, v in link.values().items() if upload_id in f"{k} {v}")
        link.put(dict.fromkeys(mentions))
        tab().refusals.pop(key, None)
        tab().holder.empty()
        if not _options(key):
            on_empty()

    # Messages and the list go above the uploader, where a laptop's screen still shows them.
    with replies or st.container():
        if refusal := tab().refusals.get(key):
            st.error(plain(refusal), icon=":material/error:")
    options, picker = _options(key), f"{key}_picker"
    with st.container(gap="xsmall"):
        if len(options) > 1 or (options and not _choice(key)):
            st.session_state[picker] = shown = _choice(key) if in_use else None
            labels = {name: upload.labels[index] for name, (upload, index) in options.items()}
            st.selectbox(
                f"Show one of {len(options):,}",
                list(options),
                index=list(options).index(shown) if shown else None,
                format_func=labels.__getitem__,
                key=picker,
                on_change=attempt(lambda: choose(widget_value(picker) or next(iter(options)))),
            )
        if left_out := sum(upload.left_out for upload in _uploads(key)):
            caption(f"Not listed: {left_out:,} that are empty, or don't have 2 to 5 axes.")
        for upload in own:
            with st.container(
                horizontal=True, vertical_alignment="center", wrap=False, key=f"file_{upload.id}"
            ):
                st.caption(plain(upload.name), width="stretch")
                st.button(
                    "Remove",
                    key=f"remove_{upload.id}",
                    type="tertiary",
                    icon=":material/close:",
                    on_click=attempt(partial(remove, upload.id)),
                )
    with st.container(key=f"{key}_shelf"):
        st.file_uploader(label, key=uploader_key, on_change=attempt(receive), help=help)


def chosen(key: str, otherwise: str = "") -> Any:
    """What is chosen on a shelf, or None. If `otherwise` says what then shows, so does a notice."""
    if name := _choice(key):
        upload, index = _options(key)[name]
        tab().run.uses_uploads |= upload is not launched.get(key)
        return upload.read(index)
    if otherwise:
        asked = (link.get(key) or "").partition("-")[0]
        if name := tab().browser.expired.get(asked):
            notice(f"{name} has expired, since this browser was away for too long. {otherwise}")
        else:
            notice(f"No file is loaded{_GONE if asked else ' yet'}. {otherwise}")
    return None


def _uploads(key: str) -> list[Upload[Any]]:
    return [*filter(None, [launched.get(key)]), *tab().browser.uploads[key]]


def _options(key: str) -> dict[str, tuple[Upload[Any], int]]:
    return {f"{u.id}-{index}": (u, index) for u in _uploads(key) for index in u.labels}


def _choice(key: str) -> str | None:
    """The link's choice if it is on the shelf. A link that names none means the latest file."""
    if name := link.get(key):
        return name if name in _options(key) else None
    return next((f"{u.id}-{u.first}" for u in reversed(_uploads(key)) if not u.refused), None)


def choice_id(key: str) -> str:
    """Names what is chosen, for the keys of controls that belong to it."""
    return _choice(key) or ""

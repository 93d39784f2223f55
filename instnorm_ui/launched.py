"""What the server is started on. Every visitor finds it on the shelves, and they share one copy."""

from collections.abc import Sequence
from pathlib import Path

from instnorm_core.data.axes import showable
from instnorm_core.data.files import Loaded, TensorFile, open_path
from instnorm_core.errors import InstNormError
from instnorm_core.models.capture import Capture
from instnorm_core.models.capture_file import capture_bytes
from instnorm_ui import captures, shelf, sidebar
from instnorm_ui.uploads import TensorUpload, Upload

_CAPTURE_SHELVES = captures.EXPECTED, captures.GOT


def launch_on_files(paths: Sequence[str], key: str | None) -> None:
    """One file of any kind, or two captures. With a `key`, even a capture is read as arrays."""
    files = [(open_path(path), Path(path).name) for path in paths]
    if key is None and (files[1:] or capture_bytes(files[0][0])):
        for name, file in zip(_CAPTURE_SHELVES, files, strict=False):
            shelf.launched[name] = captures.open_capture(*file)
        return
    if files[1:]:
        raise InstNormError("--key picks an array in one file, but two were given. Leave one out.")
    if key is not None:
        opened = TensorFile(*files[0])
        if key not in opened.shapes:
            opened.read(key)  # Its error lists the keys.
        showable({key: opened.shapes[key]}, f"{key} in {opened.name}")
    upload = shelf.launched[sidebar.SHELF] = TensorUpload(*files[0], preferred=[key])
    upload.read(upload.first)


def launch_on(contents: Sequence[Loaded | Capture]) -> None:
    """One tensor, or one or two captures."""
    for name, content in zip(_CAPTURE_SHELVES, contents, strict=False):
        if isinstance(content, Loaded):
            shelf.launched[sidebar.SHELF] = Upload(content.name, content)
        else:
            shelf.launched[name] = Upload(name, captures.Survey(name, content))

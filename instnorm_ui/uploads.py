"""Files that visitors have given us. Each is checked against the budget before it is unpacked."""

import io
import secrets
from collections.abc import Callable, Container
from typing import BinaryIO, Generic, TypeVar

from instnorm_core.data.axes import showable
from instnorm_core.data.files import Loaded, TensorFile
from instnorm_ui import memory

Content = TypeVar("Content")


class Upload(Generic[Content]):
    """One file, with the one thing in it that has been read. `labels` name all that can be."""

    def __init__(self, name: str, content: Content | None = None, nbytes: int = 0) -> None:
        self.name, self.nbytes = name, nbytes
        self.id = secrets.token_hex(3)  # Stands for the file in a link, and tells nothing of it.
        self.labels, self.first, self.left_out = {0: name}, 0, 0
        self.contents = {} if content is None else {0: content}
        self.refused = False  # Whether `first` couldn't be shown.
        memory.count_upload(self)

    def read(self, index: int) -> Content:
        return self.contents[index]


class TensorUpload(Upload[Loaded]):
    """A file of one or more arrays. It opens on a `preferred` key, or on a likely activation."""

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        *,
        preferred: Container[str | None] = (),
        prepare: Callable[[Loaded], Loaded] = lambda loaded: loaded,
    ) -> None:
        self._file_bytes = file.seek(0, io.SEEK_END) if isinstance(file, io.BytesIO) else 0
        opened = TensorFile(file, name)  # From here on, its readers own the file's position.
        shapes, keys = opened.shapes, showable(opened.shapes, name)
        with memory.unpacking:
            memory.make_room(self._file_bytes, name)
            super().__init__(name, nbytes=self._file_bytes)
        self._opened: TensorFile | None = opened
        self._keys, self._prepare, self.left_out = keys, prepare, len(shapes) - len(keys)
        within = f" in {name}" if len(shapes) > 1 else ""
        self.labels = {
            i: f"{key if within else name} {shapes[key]}{within}" for i, key in enumerate(keys)
        }
        self.first = min(
            self.labels, key=lambda i: (keys[i] not in preferred, len(shapes[keys[i]]) == 2)
        )

    def read(self, index: int) -> Loaded:
        if loaded := self.contents.get(index):
            return loaded
        with memory.unpacking:
            if not (opened := self._opened):  # Another tab has just read its only array.
                return self.contents[index]
            memory.make_room(opened.peak_bytes(self._keys[index]), self.name)
            loaded = self._prepare(opened.read(self._keys[index]))
            self.contents = {index: loaded}
            if len(self._keys) == 1:  # Nothing else will be read from the file's bytes.
                self._opened, self._file_bytes = None, 0
            self.nbytes = self._file_bytes + loaded.tensor.nbytes
            return loaded

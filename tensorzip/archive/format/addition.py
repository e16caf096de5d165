"""Adding to an archive in place. Of the bytes that it has, only the version ever changes."""

import json
import os
from dataclasses import replace
from typing import BinaryIO

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import index
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Writer
from tensorzip.io import atomic, file_objects


class Addition(Writer):
    """Each step is on the disk before the next begins, so that a crash leaves the old archive or the new one."""

    def __init__(self, file: BinaryIO, reader: Reader, base: Base | None) -> None:
        """Nothing is written before `begin`."""
        super().__init__(file, reader.options, base, signature=b"")
        self._before, self._layout = reader.index, reader.layout
        old = self._before
        if old.base is not None and self.index.base_path is None:  # Otherwise the base given takes the old one's place.
            self._base_label, self.index.base_path = old.base, old.base_path
        self.index = replace(old, frames=list(old.frames), tensors=dict(old.tensors), base_path=self.index.base_path)
        self._origin, self._offset = 0, self._layout.ends[-1]
        self._old_status = os.fstat(file.fileno()) if file_objects.is_plain_file(file) else None
        self.is_complete = False

    def begin(self) -> None:
        self._mark(index.GROWING)
        self._cut_back()  # A writer that was killed may have left something.

    def undo(self) -> None:
        self._cut_back()
        self._mark(index.GROWN if len(self._layout.ends) > 1 else index.VERSION)
        if status := self._old_status:
            atomic.restore_times(self._file.fileno(), status)  # A pickled archive knows its file by them.

    def _write_index(self) -> None:
        old, new = self._before, self.index
        has_metadata = json.dumps(new.metadata) != json.dumps(old.metadata)  # To `==`, 1 and True are equal.
        if len(new.tensors) == len(old.tensors) and not has_metadata:
            return
        packed = index.pack_addition(old, new, has_metadata, self._offset, self._layout.index_bytes)
        self._write([packed[: -index.TRAILER.size]])
        self._sync()
        self._write([packed[-index.TRAILER.size :]])
        self._sync()
        self.is_complete = True
        self._mark(index.GROWN)

    def _cut_back(self) -> None:
        end = self._layout.ends[-1]
        if self._file.seek(0, os.SEEK_END) != end:
            self._file.truncate(end)
            self._sync()
        self._file.seek(end)

    def _mark(self, version: int) -> None:
        self._file.seek(len(index.MAGIC))
        file_objects.write_all(self._file, bytes([version]))
        self._sync()
        self._file.seek(0, os.SEEK_END)

    def _sync(self) -> None:
        self._file.flush()
        if self._old_status:
            atomic.sync(self._file.fileno())

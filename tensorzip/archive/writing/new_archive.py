"""What `tensorzip.open` returns for writing."""

import os
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self

from tensorzip.archive.deltas import in_memory
from tensorzip.archive.format.writer import Item, Writer
from tensorzip.archive.reading import inputs
from tensorzip.archive.writing.metadata import check_metadata
from tensorzip.common import float_modes
from tensorzip.errors import TensorzipError, warn


class NewArchive:
    """An archive that is being written: `archive[name] = tensor`. The file changes only when it is closed.

    Threads may share it. After an error that the caller catches, it holds every tensor but the one that failed.
    """

    _is_open = False

    def __init__(
        self, writer: Writer, metadata: dict[str, Any], base: Any, stack: ExitStack, taken: Container[str] = ()
    ) -> None:
        """`taken` has the names in use that are no tensor's, as the keys of a state are."""
        self._writer, self._stack, self._taken = writer, stack, taken
        self._base_in_memory = in_memory.InMemory(base if in_memory.is_in_memory(base) else {})
        self._process, self._lock, self._is_busy = os.getpid(), threading.RLock(), False
        self.metadata, self._is_open = metadata, True

    def __setitem__(self, name: str, tensor: Any) -> None:
        self._alone(lambda: self._writer.add(self._item(name, tensor)))

    @float_modes.standard
    def add_all(self, tensors: Mapping[str, Any]) -> None:
        """Only inside `with`, which abandons the archive on an error."""
        self._writer.add_together([self._item(name, tensor) for name, tensor in tensors.items()])

    def set_state_tree(self, tree: dict[str, Any] | None) -> None:
        self._writer.index.state = tree

    def close_after(self, outer: ExitStack) -> None:
        outer.enter_context(self._stack)
        self._stack = outer

    @float_modes.standard
    def _alone(self, action: Callable[[], None]) -> None:
        if os.getpid() != self._process:
            raise TensorzipError("this archive belongs to the parent process; a forked child must open its own")
        with self._lock:
            if self._is_busy:
                raise TensorzipError("this archive is in the middle of a write, so a signal handler cannot use it")
            try:
                self._is_busy = True
                action()
            finally:
                self._is_busy = False

    def _item(self, name: str, tensor: Any) -> Item:
        if not self._is_open:
            raise ValueError("the archive is closed")
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a str, not {type(name).__name__}: {name!r}")
        if name in self:
            raise ValueError(f"the archive already has a tensor named {name!r}")
        if name in self._taken:
            raise ValueError(f"the archive's state already has a value named {name!r}")
        item = Item(name, *inputs.as_source(tensor, name))
        if self._writer.base and self._base_in_memory.overlaps(name, tensor):
            self._writer.drop_base()
            warn(
                f"the base shares memory with {name!r}, so it changes with the tensors and they are stored whole; "
                "pass a copy, or the file that it was saved to"
            )
        return item

    def __contains__(self, name: object) -> bool:
        return name in self._writer.index.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._writer.index.tensors))

    def __len__(self) -> int:
        return len(self._writer.index.tensors)

    def close(self) -> None:
        """Write the index and put the file in its place. If the metadata is not JSON, mend it and close again."""
        if self._is_open:
            self._alone(self._finish)

    def _finish(self) -> None:
        if self._is_open:
            self._writer.index.metadata = check_metadata(self.metadata)
            self._is_open = False
            with self._stack:
                self._stack.callback(self._let_go_of_the_base)
                self._writer.finish()

    def _let_go_of_the_base(self) -> None:
        """The caller may keep a closed archive for long, and a base in memory is as large as the model."""
        self._writer.drop_base()
        self._base_in_memory = in_memory.InMemory({})

    def _abandon(self, error: BaseException) -> None:
        self._is_open = False
        self._let_go_of_the_base()
        if os.getpid() == self._process:
            self._stack.__exit__(type(error), error, error.__traceback__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._abandon(error)
            return
        try:
            self.close()
        except BaseException as failure:
            self._abandon(failure)
            raise

    def __del__(self) -> None:
        if self._is_open and os.getpid() == self._process:
            warn("an archive was never closed, so it was not saved; use `with tensorzip.open(...)`")
            self._abandon(ValueError())

"""An archive of named tensors that is being written. `open` returns one, and `save` and `convert` fill one."""

import os
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tensorzip.archive.format.options import Options
from tensorzip.archive.format.planning import Item
from tensorzip.archive.reading import inputs
from tensorzip.archive.writing import destination
from tensorzip.archive.writing.contents import Contents
from tensorzip.archive.writing.metadata import check_metadata, check_module_versions
from tensorzip.arrays import kinds
from tensorzip.backend.gpu import Resident
from tensorzip.common import float_modes
from tensorzip.errors import TensorzipError, warn
from tensorzip.io.identity import OpenFiles


class NewArchive:
    """An archive that is being written: `archive[name] = tensor`. The file changes only when it is closed.

    Threads may share it. After an error that the caller catches, it holds every tensor but the one that failed.
    """

    _is_open = False

    @float_modes.standard
    def __init__(self, file: Any, options: Options, base: Any, metadata: Any, *, append: bool = False) -> None:
        metadata = check_metadata({} if metadata is None else metadata)
        self._process, self._lock, self._is_busy = os.getpid(), threading.RLock(), False
        self._spared: Container[str] = ()  # An optimizer's tensors whose names do not say so.
        with OpenFiles() as stack:
            self._writer = destination.open_writer(file, options, base, stack, append=append)
            self.metadata = check_metadata(self._writer.index.metadata) | metadata
            self._taken = _names_in(self._writer.index.state)  # Names in use that are no tensor's.
            self._stack, self._is_open = stack.pop_all(), True

    def __setitem__(self, name: str, tensor: Any) -> None:
        self._alone(lambda: self._writer.add(self._item(name, tensor)))

    def add_contents(self, contents: Contents) -> None:
        """Only inside `with`, which abandons the archive on an error."""
        tensors, index = contents.tensors, self._writer.index
        index.module_versions, index.state = check_module_versions(contents.module_versions), contents.state
        if contents.spared is not None:
            self._spared = contents.spared
        elif self._writer.options.has_single_bound and isinstance(tensors, Mapping):
            from tensorzip.archive.states import optimizers

            self._spared = optimizers.spared(tensors, self.metadata, contents.state)
        if isinstance(tensors, dict) and not any(map(_is_elsewhere, tensors.values())):
            self._add_together(tensors)
            return
        for pair in tensors.items() if isinstance(tensors, Mapping) else tensors:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"tensors must be (name, tensor) pairs, but one is a {type(pair).__name__}")
            self[pair[0]] = pair[1]
            del pair  # So that a generator's next tensor need not fit in memory beside this one.

    @float_modes.standard
    def _add_together(self, tensors: Mapping[str, Any]) -> None:
        self._writer.add_together([self._item(name, tensor) for name, tensor in tensors.items()])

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
        is_spared = self._writer.options.has_single_bound and (name in self._spared or _is_named_as_an_optimizers(name))
        if type(tensor) is np.ndarray and tensor.dtype.kind in "biufc":  # Nothing to convert, and nothing to refuse.
            item = Item(name, tensor, None, False, is_spared)
        else:
            item = Item(name, *inputs.as_source(inputs.in_flat_memory(tensor, name), name), is_spared=is_spared)
        if (base := self._writer.base) and base.shares_memory(name, tensor):
            self._writer.drop_base()
            warn(
                f"the base shares memory with {name!r}, so it changes with the tensors and they are stored whole; "
                "pass a copy, or the file that it was saved to"
            )
        return item

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._writer.has(name)

    def __iter__(self) -> Iterator[str]:
        return self._writer.names()

    def __len__(self) -> int:
        return self._writer.count()

    def close(self) -> None:
        """Write the index and put the file in its place. If the metadata is not JSON, mend it and close again."""
        if self._is_open:
            self._alone(self._finish)

    def _finish(self) -> None:
        if self._is_open:
            self._writer.index.metadata = check_metadata(self.metadata)
            self._is_open = False
            with self._stack:
                # The caller may keep a closed archive for long, and a base in memory is as large as the model.
                self._stack.callback(self._writer.drop_base)
                self._writer.finish()

    def _abandon(self, error: BaseException) -> None:
        self._is_open = False
        self._writer.drop_base()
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


def _is_elsewhere(tensor: Any) -> bool:
    """Tensors on a device or in a file are copied into memory, so they must be taken one at a time."""
    if type(tensor) is np.ndarray:
        return False
    if kinds.is_out_of_core(tensor):
        return True
    kind = getattr(getattr(tensor, "device", None), "type", None)  # torch's
    return kind != "cpu" if kind else Resident.of(tensor) is not None


def _names_in(state: dict[str, Any] | None) -> Container[str]:
    if state is None:
        return ()
    from tensorzip.archive.states import state_tree  # A plain save need not wait for the code for states.

    return state_tree.top_names(state)


def _is_named_as_an_optimizers(name: str) -> bool:
    from tensorzip.archive.states import optimizers

    return optimizers.is_named_so(name)

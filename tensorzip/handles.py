"""What `tensorzip.open` returns."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self

from tensorzip import arrays, dtypes, inputs, limits, memory
from tensorzip.archive.reader import Options, Reader
from tensorzip.archive.writer import Item, Writer
from tensorzip.formats.model import Checkpoint


class OpenArchive(Mapping[str, Any]):
    """The tensors of an open file, by name. Nothing is read until it is asked for."""

    def __init__(self, found: Reader | Checkpoint, options: Options, name: str | None, stack: ExitStack) -> None:
        self._found, self._checkpoint, self._options, self._stack = found, inputs.as_checkpoint(found), options, stack
        self.name, self.metadata = name, self._checkpoint.metadata

    def __getitem__(self, name: str) -> Any:
        """From an archive, a tensor that decodes only what is indexed. From any other file, the array itself."""
        if isinstance(self._found, Reader) and not self._found.index.tensors[name].is_transposed:
            return self._found.tensor(name)
        source = self._checkpoint.tensors[name]
        memory.check_claim(dtypes.nbytes(source), self._options.max_bytes)
        return arrays.kind_for(self._options.framework, {}).restore(source[...].view(dtypes.resolve(source.dtype)))

    def __contains__(self, name: object) -> bool:
        return name in self._checkpoint.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._checkpoint.tensors)

    def __len__(self) -> int:
        return len(self._checkpoint.tensors)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def check_metadata(metadata: Any) -> dict[str, Any]:
    """A copy of what will be read back."""
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(metadata)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"metadata must be JSON: {error}") from error
    except RecursionError:
        raise limits.too_deep("the metadata") from None
    limits.check_nesting(copy, "the metadata")
    _check_keys(metadata)
    return copy


def _check_keys(value: Any) -> None:
    """JSON would turn other keys into strings without a word."""
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"metadata must be JSON, whose keys are strings, but it has the key {wrong[0]!r}")
        value = list(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        _check_keys(inner)


class NewArchive:
    """An archive that is being written: `archive[name] = tensor`. A path is replaced only when it is closed."""

    def __init__(self, writer: Writer, metadata: dict[str, Any], stack: ExitStack) -> None:
        self._writer, self._stack, self._is_open = writer, stack, True
        self.metadata = metadata

    def __setitem__(self, name: str, tensor: Any) -> None:
        item = self._item(name, tensor)
        try:
            self._writer.add(item)
        except BaseException as error:
            self._abandon(error)
            raise

    def _add_all(self, tensors: dict[str, Any]) -> None:
        """Only inside `with`, which abandons the archive on an error."""
        self._writer.add_all([self._item(name, tensor) for name, tensor in tensors.items()])

    def _item(self, name: str, tensor: Any) -> Item:
        if not self._is_open:
            raise ValueError("the archive is closed")
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a str, not {type(name).__name__}: {name!r}")
        if name in self:
            raise ValueError(f"the archive already has a tensor named {name!r}")
        return Item(name, *inputs.as_source(tensor, name))

    def __contains__(self, name: object) -> bool:
        return name in self._writer.index.tensors

    def __len__(self) -> int:
        return len(self._writer.index.tensors)

    def close(self) -> None:
        """Write the index and put the file in its place. If the metadata is not JSON, mend it and close again."""
        if self._is_open:
            self._writer.index.metadata = check_metadata(self.metadata)
            self._is_open = False
            with self._stack:
                self._writer.finish()

    def _abandon(self, error: BaseException) -> None:
        self._is_open = False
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
        if self._is_open:
            warnings.warn(
                "an archive was never closed, so it was not saved; use `with tensorzip.open(...)`", stacklevel=2
            )
            self._abandon(ValueError())

"""Restoring a file or a folder for a while, for a library that wants a real one."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorzip.archive.compress_file import decompress_file
from tensorzip.archive.format.index import SUFFIX
from tensorzip.io import streams


@contextmanager
def unpacked(
    path: str | os.PathLike[str],
    *,
    base: Any = None,
    only: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Path]:
    """Yield a temporary copy of the folder or file that `compress_file` was given, and delete it afterwards.

    The copy has the archive's name without ".tzip", and only you can reach it. The options are `decompress_file`'s.

    >>> with unpacked("model.tzip") as folder:  # doctest: +SKIP
    ...     generate = transformers.pipeline("text-generation", str(folder))
    """
    name = Path(streams.name_for_output(os.fspath(path)))
    stem = name.stem if name.suffix.lower() == SUFFIX else name.name
    with tempfile.TemporaryDirectory(prefix="tensorzip-", ignore_cleanup_errors=True) as private:
        copy = Path(private, stem if stem.strip(".") else "unpacked")
        decompress_file(path, copy, only=only, base=base, storage_options=storage_options)
        yield copy

"""Opening a file to read or write one tensor at a time."""

from contextlib import nullcontext
from typing import Any, Literal, overload

from tensorzip.archive import loading
from tensorzip.archive.format.options import FOR_READING, FOR_WRITING, parse_keywords
from tensorzip.archive.reading.open_archive import OpenArchive
from tensorzip.archive.writing.new_archive import NewArchive
from tensorzip.common import arguments, float_modes
from tensorzip.io.streams import File


@overload
def open(file: File, mode: Literal["r"] = "r", **options: Any) -> OpenArchive: ...
@overload
def open(file: File, mode: Literal["w", "a"], **options: Any) -> NewArchive: ...
@float_modes.standard
def open(file: File, mode: str = "r", **options: Any) -> OpenArchive | NewArchive:
    """Open a file to read parts of it, with the options of `load`; or with mode "w" to write, with those of `save`.

    Mode "a" adds tensors to an archive in place, or makes one. Until it is closed, readers see what the file held.

    >>> with open(path, "w") as archive:  # doctest: +SKIP
    ...     archive["weight"] = weight
    >>> with open(path) as archive:  # doctest: +SKIP
    ...     rows = archive["weight"][100:200]
    """
    caller = f"open() with mode {mode!r}"
    if arguments.choice("mode", mode, ("r", "w", "a")) == "r":
        keep_palette = options.pop("keep_palette", False)
        with loading.naming(file):
            given = parse_keywords(caller, file, options, FOR_READING, is_read_whole=False)
            return OpenArchive(*given, keep_palette=keep_palette)
    metadata = options.pop("metadata", None)
    with loading.naming(file) if mode == "a" else nullcontext():
        return NewArchive(*parse_keywords(caller, file, options, FOR_WRITING), metadata, append=mode == "a")

"""Opening a file to read or write one tensor at a time."""

from typing import Any, Literal, cast, overload

from tensorzip.archive import loading, saving
from tensorzip.archive.format import options as by_name
from tensorzip.archive.reading.open_archive import OpenArchive
from tensorzip.archive.writing.new_archive import NewArchive
from tensorzip.common import arguments, float_modes
from tensorzip.io import streams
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
    return _open(file, arguments.choice("mode", mode, ("r", "w", "a")), options, f"open() with mode {mode!r}", False)


def open_to_load(file: File, options: dict[str, Any], caller: str) -> OpenArchive:
    """For a caller that will read everything, so that a URL is fetched in large requests."""
    return cast(OpenArchive, _open(file, "r", options, caller, True))


def _open(file: File, mode: str, options: dict[str, Any], caller: str, is_whole: bool) -> OpenArchive | NewArchive:
    is_reading = mode == "r"
    defaults = (
        {"framework": "numpy", "device": None, "max_bytes": None} if is_reading else {"quality": 1, "metadata": None}
    )
    chosen: dict[str, Any] = {**defaults, "base": None, "backend": "auto", "threads": None}
    storage_options = options.pop("storage_options", None)
    named = {} if is_reading else {key: options.pop(key, None) for key in by_name.CHECKS}
    if unknown := options.keys() - chosen.keys():
        raise TypeError(f"{caller} takes no argument {min(unknown)!r}")
    chosen |= options
    file, chosen["base"] = streams.with_options(
        file, chosen["base"], storage_options, is_read_whole=is_whole or not is_reading
    )
    if mode == "a":
        from tensorzip.archive.writing import appending

        with loading.naming(file):
            return appending.append(file, **chosen, by_name=by_name.ByName(**named))
    if mode == "w":
        return saving.create(file, **chosen, by_name=by_name.ByName(**named))
    with loading.naming(file):
        return OpenArchive(file, chosen)

"""How a delta remembers where its base is: by a path from its own folder."""

import os
import stat
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from tensorzip.archive.deltas.matching import Base
from tensorzip.archive.format.index import Index
from tensorzip.errors import TensorzipError, warn
from tensorzip.io.streams import Url

MAX_LINKS = 200  # In a chain of bases. Each is an open file, of which macOS allows a process 256.


class MissingBaseError(TensorzipError):
    """A delta's base is not where it was, and was not given."""


def for_writing(base: Base | None, delta: Path | Url | None) -> Base | None:
    """The base with its path from the delta; or None, if the chain would be too long to read."""
    if base and base.links > MAX_LINKS:
        warn(f"the base ends a chain of {MAX_LINKS} deltas, so the tensors are stored whole")
        return None
    return base and base._replace(relative_path=_relative_path(base.path, delta))


def _relative_path(base: Path | None, delta: Path | Url | None) -> str | None:
    """A link to an archive, such as `latest.tzip`, is resolved, since it will soon lead elsewhere."""
    if base is None or not isinstance(delta, Path) or (delta.exists() and not delta.is_file()):
        return None
    base = base.resolve() if base.suffix == ".tzip" else base.absolute().parent.resolve() / base.name
    with suppress(ValueError):  # Another drive.
        return Path(os.path.relpath(base, delta.resolve().parent)).as_posix()
    return None


def find_base(index: Index, delta: Path | None) -> Path:
    """Only ever a local file or folder. The base may have been compressed since."""
    stored, advice = index.base_path, "pass that checkpoint as the base"
    if stored is None or delta is None or "\0" in stored or PureWindowsPath(stored).anchor:
        raise MissingBaseError(f"this archive is a delta of {index.base!r}; {advice}")
    for folder in delta.resolve().parent, delta.absolute().parent:
        for path in folder / stored, folder / f"{stored}.tzip":
            with suppress(OSError, ValueError):
                status = path.stat()  # Files of no size, as in /proc, may wait for ever as a pipe does.
                if stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size):
                    return path
    missing = os.path.normpath(delta.parent / stored)
    raise MissingBaseError(f"{delta.name!r} is a delta of {missing!r}, which is missing or is not a file; {advice}")

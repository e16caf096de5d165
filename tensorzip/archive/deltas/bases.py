"""A delta's base, and how the delta remembers where that is: by a path from its own folder."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from tensorzip.archive.deltas.in_memory import Extents
from tensorzip.archive.deltas.matching import Matcher
from tensorzip.common.first_use import cached_property
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, warn
from tensorzip.formats import detect
from tensorzip.io.identity import regular_file
from tensorzip.io.urls import Url

MAX_LINKS = 200  # In a chain of bases. Each is an open file, of which macOS allows a process 256.


class MissingBaseError(TensorzipError):
    """A delta's base is not where it was, and was not given."""


@dataclass(eq=False)
class Base:
    """The checkpoint that a delta is written against, or read with."""

    label: str
    tensors: Mapping[str, Source]
    path: Path | Url | None = None
    links: int = 1  # In the chain that it ends.
    in_memory: Mapping[str, Any] | None = None  # The caller's own tensors, if it is neither a file nor an open archive.
    relative_path: str | None = None  # From the folder of the delta that is being written.
    status: os.stat_result | None = None  # Of its file, when that delta was begun.

    def for_delta_at(self, delta: Path | Url | None) -> Self | None:
        """The base with its path from the delta; or None, if the chain would be too long to read."""
        if self.links > MAX_LINKS:
            warn(f"the base ends a chain of {MAX_LINKS} deltas, so the tensors are stored whole")
            return None
        label = _target_of(self.path).name if isinstance(self.path, Path) and self.path.is_symlink() else self.label
        path = _target_of(self.path) if isinstance(self.path, Path) else self.path
        status = regular_file(path) if isinstance(path, Path) else None
        return replace(self, label=label, path=path, relative_path=path_from(self.path, delta), status=status)

    def check_not_replaced(self) -> None:
        """A save of the base cannot see a delta that is still being written, and so has not made it stand alone."""
        now = regular_file(self.path) if isinstance(self.path, Path) else None
        if self.status and now and not os.path.samestat(self.status, now):
            raise TensorzipError(f"the base {self.label!r} was replaced during this write, so nothing was saved")

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.tensors)

    def shares_memory(self, name: str, tensor: Any) -> bool:
        """Then it changes with the tensor, and a delta of it could never be loaded."""
        return self.in_memory is not None and self._extents.overlaps(name, tensor)

    @cached_property
    def _extents(self) -> Extents:
        return Extents(self.in_memory or {})


def path_from(base: Path | Url | None, delta: Path | Url | None) -> str | None:
    if isinstance(base, Url) and isinstance(delta, Url):
        return delta.path_to(base)
    if not isinstance(base, Path) or not isinstance(delta, Path) or (delta.exists() and not delta.is_file()):
        return None
    with suppress(ValueError):  # Another drive.
        return Path(os.path.relpath(_target_of(base), delta.resolve().parent)).as_posix()
    return None


def _target_of(base: Path) -> Path:
    """A link such as `last.ckpt` will soon lead elsewhere. But an index stays with its shards, as in a Hub cache."""
    given, target = base.absolute().parent.resolve() / base.name, base.resolve()
    if given.parent != target.parent and target.is_file():
        with suppress(OSError), target.open("rb") as file:
            if detect.format_of(file) == "sharded":
                return given
    return target


def places_of(
    stored: str | None, delta: Path | Url | None, moved_from: Path | Url | None = None
) -> Iterator[Path | Url]:
    """Where a delta's base may be: among local files for a local delta, and otherwise in the delta's own store.

    The base may have been compressed since, and the delta may have lain beside `moved_from`.
    """
    if stored is None or not _is_relative(stored):
        return
    names = stored, f"{stored}.tzip"
    if isinstance(delta, Url):
        with suppress(ValueError):
            yield from [delta.with_name(name) for name in names]
    elif delta:
        folders = [delta.resolve().parent, delta.absolute().parent]
        folders += [moved_from.resolve().parent] if isinstance(moved_from, Path) else []
        yield from filter(_has_contents, (folder / name for folder in folders for name in names))


def _is_relative(stored: str) -> bool:
    return "\0" not in stored and not PureWindowsPath(stored).anchor


def _has_contents(path: Path) -> bool:
    with suppress(OSError, ValueError):
        status = path.stat()  # Files of no size, as in /proc, may wait for ever as a pipe does.
        return stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size > 0)
    return False


def local_base(stored: str | None, delta: Path) -> Path | None:
    return next((place for place in places_of(stored, delta) if isinstance(place, Path)), None)


def missing(label: str | None, stored: str | None, delta: Path | Url | None, is_base: bool) -> MissingBaseError:
    """If the delta is itself a base, passing what it lacks would not help."""
    advice, place = "pass that checkpoint as the base", next(places_of(stored, delta), None)
    if isinstance(delta, Path) and stored is not None and _is_relative(stored):
        place = Path(os.path.normpath((delta.resolve() if delta.is_symlink() else delta).parent / stored))
    if delta and place:
        advice = "put that checkpoint, or a link to it, back there" if is_base else advice
        return MissingBaseError(
            f"{delta.name!r} is a delta of {str(place)!r}, which is missing or is not a file; {advice}"
        )
    if is_base:
        return MissingBaseError(
            f"{repr(delta.name) if delta else 'it'} is a delta of {label!r}; make it stand alone by "
            "`tensorzip convert` with that checkpoint as --base, and put the result in its place"
        )
    return MissingBaseError(f"this archive is a delta of {label!r}; {advice}")

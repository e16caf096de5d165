"""The files of one run, on disk or in a store. Only those with the names that are made here are ever touched."""

import itertools
import os
import platform
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tensorzip.archive import verifying
from tensorzip.archive.format.options import Options
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import dependents
from tensorzip.errors import TensorzipError
from tensorzip.io import atomic, locks, streams
from tensorzip.io.atomic import DRAFT_PREFIX
from tensorzip.io.identity import OpenFiles
from tensorzip.io.urls import Url

_STEP = r"step-([0-9]{8}|[1-9][0-9]{8,})\.kept"
_CHECKPOINT = re.compile(rf"{_STEP}\.tzip")
_HIDDEN = re.compile(rf"\.{_STEP}\.base")  # An empty file, which says that this step stays only as a base.
_PRUNING = re.compile(rf"\.{_STEP}\.last-([1-9][0-9]*)")  # Another: once this step is whole, so many are to stay.
_DRAFT = re.compile(rf"{re.escape(DRAFT_PREFIX)}{_STEP}-([0-9a-f]{{8}})-[0-9a-f]{{16}}\.(tmp|old)")


class Listing(NamedTuple):
    versions: dict[int, object]  # By step. Each changes when its file does.
    hidden: set[int]
    drafts: list[re.Match[str]]
    prunings: list[re.Match[str]]

    @property
    def steps(self) -> list[int]:
        return sorted(self.versions.keys() - self.hidden)


class _Sound(NamedTuple):
    """What was seen of a checkpoint that could be read."""

    base: int | None
    versions: tuple[object, object]  # Its own and its base's.


class Folder:
    def __init__(self, place: Path | Url, base: Path | Url | None, threads: int | None) -> None:
        self.place, self._base, self._threads = place, base, threads
        self._sound: dict[int, _Sound] = {}

    def file(self, step: int) -> Path | Url:
        return self.place / f"{_stem(step)}.tzip"

    def file_to_sample(self, step: int) -> Path | Url:
        file = self.file(step)
        return Url(file.text, file.options, is_read_whole=False) if isinstance(file, Url) else file

    def _mark(self, step: int) -> Path | Url:
        return self.place / f".{_stem(step)}.base"

    def look(self) -> Listing:
        files = _versions_in(self.place)
        versions = {int(found[1]): each for name, each in files.items() if (found := _CHECKPOINT.fullmatch(name))}
        hidden = {int(found[1]) for name in files if (found := _HIDDEN.fullmatch(name))}
        drafts = [found for name in files if (found := _DRAFT.fullmatch(name))]
        for draft in drafts:
            if (step := int(draft[1])) in versions and self._is_cut(step):
                del versions[step]
        return Listing(versions, hidden, drafts, [found for name in files if (found := _PRUNING.fullmatch(name))])

    def _is_cut(self, step: int) -> bool:
        """Where nothing can be renamed, a draft is copied into place. While it lasts, a cut file is no damage."""
        try:
            self.base_of(step)
        except FileNotFoundError:
            return False
        except TensorzipError:
            return True
        return False

    def _discard(self, draft: re.Match[str]) -> None:
        if self._is_cut(step := int(draft[1])):
            _remove(self.file(step))
        _remove(self.place / draft[0])

    def base_of(self, step: int) -> int | None:
        """The step that this one is a delta of."""
        with OpenFiles() as stack:
            index = Opener(stack, Options()).open_archive(self.file_to_sample(step)).index
        return int(found[1]) if (found := _CHECKPOINT.fullmatch(index.base_path or "")) else None

    def base_to_pass(self, step: int) -> Path | Url | None:
        """The caller's own base may be in another store, where a delta cannot find it."""
        return self._base if self._base and self.base_of(step) is None else None

    def is_sound(self, step: int, listing: Listing) -> bool:
        """A checkpoint that this process did not write, or that has changed since, is read through once."""
        if (seen := self._sound.get(step)) and seen == _seen(step, seen.base, listing):
            return True
        try:
            verdict = verifying.verify(self.file(step), base=self.base_to_pass(step), threads=self._threads)
        except (TensorzipError, FileNotFoundError):
            return False
        if verdict.faults or (verdict.missing_base and self.base_of(step) is not None):
            return False
        self._sound[step] = _seen(step, self.base_of(step), listing)
        return True

    def distrust(self) -> None:
        """Damage need not change a file's size or time."""
        self._sound.clear()

    def next_base(self, step: int) -> int | None:
        """The whole checkpoint that the one before this step is, or is a delta of."""
        if earlier := [each for each in self.look().steps if each < step]:
            with suppress(TensorzipError):
                base = self.base_of(earlier[-1])
                return earlier[-1] if base is None else base
        return None

    @contextmanager
    def adding(self, step: int, keep: int | None) -> Iterator[Path | Url]:
        """Yields the file to write. Once that is whole, what it has made needless goes."""
        with atomic.drafting_as(f"{_stem(step)}-{_machine()}"):
            if step in (listing := self.look()).hidden:
                _remove(self._mark(step))
            intent = self.place / f".{_stem(step)}.last-{keep}"
            if keep and len(listing.steps) >= keep:
                _touch(intent)
            try:
                yield self.file(step)
            except Exception:
                with suppress(Exception):  # The first error is the one to report.
                    _remove(intent)
                raise
            listing = self.look()
            self._sound[step] = _seen(step, self.base_of(step), listing)
            self._prune(listing, keep)
        for pruning in listing.prunings:
            _remove(self.place / pruning[0])
        for draft in listing.drafts:  # Wherever these were begun, their steps can no longer be saved.
            if int(draft[1]) <= step and not (isinstance(file := self.place / draft[0], Path) and locks.is_held(file)):
                self._discard(draft)

    def _prune(self, listing: Listing, keep: int | None) -> None:
        """A damaged checkpoint does not count as one of the `keep`, and a file that any delta needs is only hidden."""
        steps = listing.steps
        sound = (step for step in reversed(steps) if self.is_sound(step, listing))
        kept = list(itertools.islice(sound, keep)) if keep and len(steps) > keep else []
        old = {step for step in steps if len(kept) == keep and step < kept[-1]}
        needed = {seen.base for step, seen in self._sound.items() if step in steps and step not in old}
        for step in sorted(old | listing.hidden, reverse=True):  # Deltas before their bases.
            if step not in needed and not dependents.beside(self.file(step)):
                _remove(self.file(step))
                _remove(self._mark(step))
                self._sound.pop(step, None)
            elif step not in listing.hidden:
                _touch(self._mark(step))

    def finish_pruning(self) -> None:
        """What a killed run left undone. It goes by that run's `keep`, since the caller may have another."""
        with suppress(OSError, TensorzipError):  # The caller may only be allowed to read.
            for pruning in (listing := self.look()).prunings:
                if listing.steps[-1:] == [int(pruning[1])]:
                    with atomic.drafting_as(f"{_stem(int(pruning[1]))}-{_machine()}"):
                        self._prune(listing, int(pruning[2]))
                elif any(draft[1] == pruning[1] for draft in listing.drafts):  # A live run may be writing it.
                    continue
                _remove(self.place / pruning[0])

    def clear_abandoned_drafts(self) -> None:
        """Only those whose writer is certainly dead, since the caller may merely be reading beside a live run.

        Another machine's lock may not show here, and an empty draft may be about to get its lock.
        """
        if isinstance(self.place, Path):
            for draft in self.look().drafts:
                with suppress(OSError):
                    file = self.place / draft[0]
                    if draft[2] == _machine() and file.stat().st_size and locks.is_held(file) is False:
                        self._discard(draft)


def _stem(step: int) -> str:
    return f"step-{step:08d}.kept"


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _seen(step: int, base: int | None, listing: Listing) -> _Sound:
    return _Sound(base, (listing.versions.get(step), None if base is None else listing.versions.get(base)))


def _versions_in(place: Path | Url) -> dict[str, object]:
    if isinstance(place, Url):
        from tensorzip.io.remote import stores

        return {name: stores.version_of(facts) for name, facts in stores.files_in(place).items()}
    while place.exists():
        with suppress(FileNotFoundError), os.scandir(place) as entries:  # A live run has moved on: look again.
            found = {entry.name: entry.stat() for entry in entries if ".kept" in entry.name and entry.is_file()}
            return {name: (status.st_ino, status.st_size, status.st_mtime_ns) for name, status in found.items()}
    return {}


def _touch(file: Path | Url) -> None:
    if isinstance(file, Path):
        file.touch()
    else:
        with streams.for_writing(file):
            pass


def _remove(file: Path | Url) -> None:
    if isinstance(file, Path):
        file.unlink(missing_ok=True)
    else:
        from tensorzip.io.remote import stores

        stores.remove(file)

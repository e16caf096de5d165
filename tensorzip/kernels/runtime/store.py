"""Object code on disk: what the package was built with, and a cache of what was compiled since.

Each file is one overload. It starts with a checksum of its code and of all that the code was made from and for, so a
file that is damaged, stale or for another machine is passed over. Files appear whole, so processes need no lock.
"""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

import llvmlite

from tensorzip.kernels.runtime import sources, targets
from tensorzip.kernels.runtime.overloads import Overload
from tensorzip.kernels.runtime.targets import Target

PREBUILT = Path(__file__).parents[1] / "prebuilt"
FAILURE = PREBUILT / "failure.txt"  # Why the build left no objects.


class Slot(NamedTuple):
    """Where one overload's code for one target is kept."""

    path: Path
    key: bytes

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError):
            stored = self.path.read_bytes()
            code = stored[sources.CHECKSUM_BYTES :]
            return code if sources.checksum(self.key, code) == stored[: sources.CHECKSUM_BYTES] else None
        return None

    def write(self, code: bytes) -> None:
        _write_draft(self.path.parent, sources.checksum(self.key, code) + code).replace(self.path)


def _key(overload: Overload, target: Target) -> bytes:
    made_for = repr((overload, targets.abi(target), target.cpu, target.features, targets.CHECKED))
    return sources.checksum(sources.digest(overload.module), made_for.encode())


def prebuilt_target(overload: Overload) -> Target:
    return targets.baseline().with_features(overload.features)


def prebuilt(overload: Overload, folder: Path = PREBUILT) -> Slot:
    return Slot(folder / f"{overload.name}.bin", _key(overload, prebuilt_target(overload)))


def cached(overload: Overload, folder: Path) -> Slot:
    key = sources.checksum(_key(overload, targets.host()), llvmlite.__version__.encode())
    return Slot(folder / f"{overload.name}-{key[4:].hex()}.bin", key)


def in_build_cache(overload: Overload, target: Target | None, numba_version: str, folder: Path) -> Slot:
    """With no target, it holds the bitcode that every target starts from."""
    made_by = repr((target, numba_version, llvmlite.__version__))
    key = sources.checksum(_key(overload, targets.baseline()), made_by.encode())
    return Slot(folder / (target.triple if target else "bitcode") / f"{overload.name}.bin", key)


def find_prebuilt(overload: Overload) -> bytes | None:
    return None if targets.host().lacks(prebuilt_target(overload)) else prebuilt(overload).read()


def find(overload: Overload) -> bytes | None:
    """Code that this machine can run."""
    if code := find_prebuilt(overload):
        return code
    return next(filter(None, (cached(overload, folder).read() for folder in cache_folders())), None)


def keep(overload: Overload, code: bytes) -> None:
    """Code that was compiled for this machine. With nowhere to write, the next process compiles it again."""
    if folder := writable_folder():
        with contextlib.suppress(OSError):
            cached(overload, folder).write(code)


@functools.cache
def cache_folders() -> list[Path]:
    if chosen := os.environ.get("TENSORZIP_CACHE_DIR"):
        return [Path(chosen)]
    import platformdirs  # slow to import

    # With no home folder, "~" stays as it is and would name a folder under the current one.
    folders = PREBUILT.with_name("__pycache__"), platformdirs.user_cache_path("tensorzip")
    return [folder for folder in folders if folder.is_absolute()]


def writable_folder() -> Path | None:
    for folder in cache_folders():
        with contextlib.suppress(OSError):
            _write_draft(folder, b"").unlink()
            return folder
    return None


def _write_draft(folder: Path, data: bytes) -> Path:
    """Not through `tempfile`, which on Windows retries for a very long time in a read-only folder."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{os.urandom(8).hex()}.tmp"
    draft.write_bytes(data)
    return draft

"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, fails on a read-only install, and keeps an index that
two processes can race on. This one is a folder for each state of the sources, and one atomic file for each kernel.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize

from tensorzip.kernels import compile_listeners
from tensorzip.kernels.support.pointer import CHECKED

_SOURCES = Path(__file__).parent.parent
_DIGEST_BYTES = 32


@functools.cache
def folders() -> list[Path]:
    """Where compiled kernels are looked for. The first one that is writable gets new ones."""
    state = hashlib.sha256(repr((sys.version, numba.__version__, llvmlite.__version__, CHECKED)).encode())
    for path in sorted([*_SOURCES.glob("cpu/*.py"), *_SOURCES.glob("support/*.py")]):
        state.update(path.read_bytes())
    if chosen := os.environ.get("TENSORZIP_CACHE_DIR"):
        roots = [Path(chosen)]
    else:
        # With no home folder, "~" stays as it is and would name a folder under the current one.
        roots = [
            root for root in (_SOURCES / "__pycache__", platformdirs.user_cache_path("tensorzip")) if root.is_absolute()
        ]
    return [root / state.hexdigest()[:16] for root in roots]


def writable_folder() -> Path | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            _write_draft(folder, b"").unlink()
            return folder
    return None


def _write_draft(folder: Path, data: bytes) -> Path:
    """Not through `tempfile`, which on Windows retries for a very long time in a read-only folder."""
    draft = folder / f".{os.urandom(8).hex()}.tmp"
    draft.write_bytes(data)
    return draft


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel, in the form that Numba's dispatcher asks for."""

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in folders():
            with contextlib.suppress(OSError):
                stored = (folder / self._file_name(signature, context)).read_bytes()
                digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
                if hashlib.sha256(payload).digest() == digest:
                    # No `context.refresh()`: finished code needs none of the compiler's slow imports.
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        for listener in compile_listeners:
            listener(self.name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if folder := writable_folder():
            payload = serialize.dumps(result._reduce())
            with contextlib.suppress(OSError):
                draft = _write_draft(folder, hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / self._file_name(signature, result.target_context))

    def _file_name(self, signature: Any, context: Any) -> str:
        variant = repr((str(signature), context.codegen().magic_tuple()))
        return f"{self.name}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}"

"""Digests of the sources that a kernel is made from, so that stale code never runs."""

import functools
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from zlib_ng import zlib_ng

CHECKSUM_BYTES = 12
PACKAGE = Path(__file__).parents[2]

_IMPORT = re.compile(rb"\nfrom (tensorzip[\w.]*) import (\([^)]*\)|.*)")
_sources: dict[str, bytes] = {}  # Of the modules that have compiled functions.


def checksum(*parts: bytes) -> bytes:
    """Of CHECKSUM_BYTES. It guards against accidents alone, and importing `hashlib` would add 3% to a short run."""
    data = b"".join(parts)
    return struct.pack("<III", len(data), zlib_ng.crc32(data), zlib_ng.adler32(data))


def note(module: str) -> None:
    """Read a module as it is imported, so that an edit that comes later is not taken for the code in memory."""
    if module not in _sources:
        _sources[module] = Path(str(sys.modules[module].__file__)).read_bytes()


@functools.cache
def digest(module: str) -> bytes:
    """Of a module, of those with compiled functions that it imports, and of the compiler."""
    source = _sources[module]
    return checksum(_compiler_digest(), *(digest(name) for name in _imports(source) if name in _sources), source)


def _imports(source: bytes) -> Iterator[str]:
    """The name after `from`, and each name that could be a module in it."""
    for parent, names in _IMPORT.findall(source):
        yield parent.decode()
        yield from (f"{parent.decode()}.{name.decode()}" for name in re.findall(rb"\w+", names))


@functools.cache
def _compiler_digest() -> bytes:
    paths = [PACKAGE / "kernels/language.py", *sorted(PACKAGE.glob("kernels/compiler/*.py"))]
    return checksum(*(path.read_bytes() for path in paths))


def modules_with(text: bytes) -> list[Path]:
    return [path for path in sorted(PACKAGE.rglob("*.py")) if text in path.read_bytes()]

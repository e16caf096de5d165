"""Digests of the sources that a kernel is made from, so that stale code never runs."""

import functools
import re
import struct
from pathlib import Path

from zlib_ng import zlib_ng

CHECKSUM_BYTES = 12

_KERNELS = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from tensorzip\.kernels\.cpu(?:\.(\w+) import| import (\([^)]*\)|.*))", re.MULTILINE)


def checksum(*parts: bytes) -> bytes:
    """Of CHECKSUM_BYTES. It guards against accidents alone, and importing `hashlib` would add 3% to a short run."""
    data = b"".join(parts)
    return struct.pack("<III", len(data), zlib_ng.crc32(data), zlib_ng.adler32(data))


@functools.cache
def digest(module: str) -> bytes:
    """Of a module in `cpu/`, of those that it imports, and of the compiler. It is taken as the module is imported."""
    source = (_KERNELS / "cpu" / f"{module}.py").read_bytes()
    imported = [name for one, many in _IMPORT.findall(source) for name in (one or many).strip(b"()").split(b",")]
    digests = [digest(name.split()[0].decode()) for name in imported if name.strip()]
    return checksum(_compiler_digest(), *digests, source)


@functools.cache
def _compiler_digest() -> bytes:
    paths = [_KERNELS / "language.py", *sorted((_KERNELS / "compiler").glob("*.py"))]
    return checksum(*(path.read_bytes() for path in paths))

"""Finding tensors that have been stored already."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from zlib_ng import zlib_ng

from tensorzip.backend import threads as pool
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.common import dtypes, grid, lazy, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import Source
from tensorzip.tensor.encoding import Encoder

_PREFIX_BYTES = 4096
Key: TypeAlias = tuple[bytes, Bound | None, int]
Digests: TypeAlias = Callable[[], Iterable[bytes]]  # Gives one for each chunk of a tensor.


class Duplicates:
    """Tensors are told apart by their first bytes, and hashed whole only if those are the same as another's."""

    def __init__(self) -> None:
        self._unhashed: dict[Key, list[tuple[Digests, int]]] = defaultdict(list)
        self._numbers: dict[tuple[Key, bytes], int] = {}

    def add(self, key: Key, digests: Digests, number: int) -> None:
        """`digests` must be of the values that frame `number` holds, whatever has become of their memory since."""
        self._unhashed[key].append((digests, number))

    def find(self, key: Key, digests: Digests) -> int | None:
        if key not in self._unhashed:
            return None
        while self._unhashed[key]:
            earlier, number = self._unhashed[key].pop()
            self._numbers[key, b"".join(earlier())] = number
        return self._numbers.get((key, b"".join(digests())))


def key_of(encoder: Encoder, source: Source) -> Key:
    """Equal tensors with different error bounds are not repeats."""
    header = encoder.header
    if not header.nbytes:
        return header.packed, encoder.bound, 0
    prefix = dtypes.contiguous(source[_corner(header.shape, header.stored_dtype.itemsize)])
    return header.packed, encoder.bound, zlib_ng.crc32(prefix.tobytes())


@functools.lru_cache(maxsize=256)
def _corner(shape: Shape, itemsize: int) -> Region:
    return tuple(map(slice, grid.fit(shape, _PREFIX_BYTES // itemsize))) or ...


def digest(snapshot: Array) -> bytes:
    import hashlib  # Slow to import, and few saves get here.

    return hashlib.sha256(dtypes.as_bytes(snapshot).data).digest()


def read_digests(encoder: Encoder, source: Source, threads: int | None) -> list[bytes]:
    found: list[bytes] = []
    regions, count = (region for _, region in encoder.header.regions()), encoder.header.chunk_count
    threads = 1 if lazy.is_foreign(source) else threads
    pool.run(lambda region: digest(memory.snapshot(source[region])), regions, count, threads, found.append)
    return found

"""Finding tensors that have been stored already."""

from collections.abc import Callable

from tensorzip.backend import threads as pool
from tensorzip.common import dtypes, grid
from tensorzip.common.lazy import Source
from tensorzip.tensor.encoding import Encoder

_PREFIX_BYTES = 4096


class Duplicates:
    """Tensors are told apart by their first bytes, and hashed whole only if those are the same as another's."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._unhashed: dict[int, tuple[Callable[[], bytes], int] | None] = {}
        self._hashed: dict[bytes, int] = {}

    def find_or_add(self, encoder: Encoder, source: Source, number: int, will_stay: bool) -> int:
        """The number given for an equal tensor, or else this one. A source that may change is hashed now."""
        header = encoder.header
        corner = grid.fit(header.shape, _PREFIX_BYTES // (header.stored_dtype.itemsize or 1))
        prefix = _bytes_of(source, tuple(map(slice, corner)) or ...) if header.nbytes else b""
        key = hash(_settings(encoder) + prefix)
        if will_stay and key not in self._unhashed:
            self._unhashed[key] = lambda: self._digest(encoder, source), number
            return number
        if earlier := self._unhashed.get(key):
            self._hashed.setdefault(earlier[0](), earlier[1])
        self._unhashed[key] = None
        return self._hashed.setdefault(self._digest(encoder, source), number)

    def forget(self, number: int) -> None:
        """A tensor that would not stay, and that could not be written after all."""
        self._hashed = {digest: known for digest, known in self._hashed.items() if known != number}

    def _digest(self, encoder: Encoder, source: Source) -> bytes:
        import hashlib  # Slow to import, and few saves get here.

        def digest_chunk(task: tuple[int, grid.Region]) -> bytes:
            return hashlib.sha256(_bytes_of(source, task[1])).digest()

        header, whole = encoder.header, hashlib.sha256(_settings(encoder))
        pool.run(digest_chunk, header.regions(), header.chunk_count, self._threads, whole.update)
        return whole.digest()


def _settings(encoder: Encoder) -> bytes:
    """Equal tensors with different error bounds are not repeats."""
    return encoder.header.packed + repr(encoder.bound).encode()


def _bytes_of(source: Source, region: grid.Region) -> memoryview:
    return dtypes.as_bytes(dtypes.contiguous(source[region])).data

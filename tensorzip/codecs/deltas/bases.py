"""What a base predicts for a chunk of a delta, and the digest that shows that it is the right base."""

from typing import NamedTuple

import numpy as np

from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import TensorzipError

_CONVERTIBLE = {"bfloat16", "<f2", "<f4", "<f8"}
_SHA256_DIGITS = 32


class BaseBox(NamedTuple):
    """What a base has of a chunk's box, for decoding it."""

    values: Array | None = None  # None if the base was not given.
    label: str | None = None

    def require(self) -> Array:
        if self.values is None:
            raise TensorzipError(f"this is a delta of {self.label!r}; pass that checkpoint as the base")
        return self.values

    def checked(self, copy: Array, chunk: Chunk) -> Array:
        """A little-endian copy of the values. The copy is what is checked, since the base itself may be changing."""
        if not _has_digest(copy, chunk.base_digest or ""):
            raise self.differs()
        return dtypes.little_endian(copy)

    def differs(self) -> TensorzipError:
        return TensorzipError(f"the base differs from {self.label!r}, which this archive is a delta of")


def can_predict(base: DType, dtype: DType) -> bool:
    if dtypes.same(base, dtype):
        return True
    names = {dtypes.to_text(each.newbyteorder("<") if dtypes.is_big_endian(each) else each) for each in (base, dtype)}
    return len(names) == 1 or names <= _CONVERTIBLE


def predict(base: Array, out: Array) -> None:
    """Fill `out` from the same box of the base, which may be smaller. Both are little-endian."""
    if base.shape != out.shape:
        dtypes.as_bytes(out)[:] = 0
        out = out[tuple(map(slice, base.shape))]
    if not dtypes.same(base.dtype, out.dtype):
        base = _converted(base.view(dtypes.resolve(base.dtype)), dtypes.resolve(out.dtype))
    dtypes.opaque(out)[...] = dtypes.opaque(base)


def _converted(base: Array, dtype: DType) -> Array:
    """By way of float32, and with no NaN, so that every machine gives the same bits."""
    singles = memory.array(base.shape, np.dtype(np.float32))
    singles[...] = base
    singles[np.isnan(singles)] = 0
    return singles.astype(dtype, copy=False)


def digest(base: Array) -> str:
    """Of a box of the base, little-endian: of its dtype, its shape and its bytes."""
    import xxhash

    state = xxhash.xxh3_64(f"{dtypes.to_text(base.dtype)} {' '.join(map(str, base.shape))}\n".encode())
    state.update(dtypes.as_bytes(base).data)
    return state.hexdigest()


def _has_digest(base: Array, recorded: str) -> bool:
    """Release 0.1.0 recorded the start of a SHA-256, of the bytes in the base's own order."""
    if len(recorded) != _SHA256_DIGITS:
        return digest(dtypes.little_endian(base)) == recorded
    import hashlib

    return hashlib.sha256(dtypes.as_bytes(dtypes.contiguous(base)).data).hexdigest().startswith(recorded)

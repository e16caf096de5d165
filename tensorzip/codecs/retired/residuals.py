"""The deltas of release 0.1.0: wrapping differences from the base, in any codec."""

from tensorzip.codecs.deltas.bases import BaseBox
from tensorzip.codecs.protocol import Chunk, Codec, Description
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array


class Residuals(Codec):
    name = "delta"

    def __init__(self, inner: Codec, base: BaseBox) -> None:
        self._inner, self._base = inner, base

    def decode(self, chunk: Chunk, out: Array) -> None:
        base = self._base.require()
        if base.shape != out.shape or not dtypes.same(dtypes.little_endian(base).dtype, out.dtype):
            raise self._base.differs()
        own = self._base.checked(memory.copy(base), chunk)
        self._inner.decode(chunk, out)
        words = dtypes.as_words(out)
        words += dtypes.as_words(own)

    def describe(self, chunk: Chunk) -> Description:
        return Description(f"delta > {self._inner.describe(chunk).steps}")

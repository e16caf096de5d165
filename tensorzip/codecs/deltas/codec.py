"""A chunk as what sets it apart from a prediction, which comes from a base checkpoint."""

import math

import numpy as np

from tensorzip.codecs import checksum, steps
from tensorzip.codecs.auto.codec import AUTO
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.deltas import bases, changes, float_coder
from tensorzip.codecs.deltas.bases import BaseBox
from tensorzip.codecs.deltas.changes import Changes
from tensorzip.codecs.protocol import Chunk, Codec, Description, Settings
from tensorzip.codecs.retired.residuals import Residuals
from tensorzip.codecs.weights import shortcut
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import UNSIGNED, Array, DType
from tensorzip.common.grid import Shape
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError

NUMBER = 10
_LARGEST_SHARE = 0.97  # Its coder can gain a little from an unrelated base, which is no reason to depend on one.
_SAME, _RESIDUALS, _FLOATS, _CHANGES = b"\0", b"\1", b"\2", b"\3"  # The first byte.
_NAMES = {_SAME: "same", _FLOATS: "floats", _CHANGES: "changes"}
_MALFORMED = "a chunk of the delta codec is malformed"
# The other coders may beat a list of changes if this share of them follow one another, or this share of words changed.
_CLUSTERED, _CROWDED = 0.5, 0.02
_FEW_WORDS = 8192  # Below this, the tables and states of the coder for floats may cost more than they save.
_SPARSE = 0.04  # Of the raw bytes. Below this, most words are unchanged, and a bitmap of the others may do better.


class Delta(Codec):
    name = "delta"
    may_read_shared_memory = True

    def __init__(self, base: BaseBox, plain: Codec = AUTO) -> None:
        """`plain` encodes the values by themselves, if that is smaller."""
        self._base, self._plain = base, plain

    def encode(self, values: Array, settings: Settings) -> Chunk:
        values, base = dtypes.little_endian(values), dtypes.little_endian(self._base.require())
        is_converted = not dtypes.same(base.dtype, values.dtype)
        if is_converted or base.shape != values.shape:
            values, base = memory.copy(values), memory.copy(base)
            bases.predict(base, predicted := memory.array(values.shape, values.dtype))
            data, _ = _difference(values, predicted, settings.quality)
        else:
            data, base = _difference(values, base, settings.quality)
        if len(data) > 1 and (self._plain.is_lossy or not shortcut.needs_more_than(values, len(data))):
            plain = self._plain.encode(memory.copy(values), settings)
            if len(plain.encoded_data) * _LARGEST_SHARE <= len(data):
                return plain
        return Chunk(NUMBER, data, b"", checksum.of_values(values) if is_converted else None, bases.digest(base))

    def decode(self, chunk: Chunk, out: Array) -> None:
        if chunk.base_digest is None:
            raise CorruptDataError("a chunk is a delta, but of no base")
        base = self._base.require()
        if base.shape == out.shape and dtypes.same(base.dtype, out.dtype):
            dtypes.opaque(out)[...] = dtypes.opaque(base)
            self._base.checked(out, chunk)
        else:
            bases.predict(self._base.checked(memory.copy(base), chunk), out)
        _add_difference(chunk.encoded_data, out)

    def describe(self, chunk: Chunk) -> Description:
        data = chunk.encoded_data
        method = steps.describe(data[1:]) if data[:1] == _RESIDUALS else _NAMES.get(bytes(data[:1]), "unknown")
        return Description(f"delta > {method}")


WITHOUT_A_BASE = Delta(BaseBox())


def against(base: BaseBox, codec: Codec) -> Codec:
    """The codec for a chunk that needs a base, given the one that the chunk names."""
    return Delta(base) if codec is WITHOUT_A_BASE else Residuals(codec, base)


def changes_in(chunk: Chunk, shape: Shape, dtype: DType) -> Changes | None:
    """What turns the prediction into the chunk's values. None unless the chunk is a sound list of that."""
    data, word = chunk.encoded_data, UNSIGNED[dtypes.word_size(dtype)]
    if chunk.codec != NUMBER or chunk.values_crc is not None:
        return None
    if data[:1] == _CHANGES:
        return changes.decode(data[1:], math.prod(shape) * dtype.itemsize // word.itemsize, word)
    return changes.NONE if data == _SAME else None


def _difference(values: Array, predicted: Array, quality: int) -> tuple[Bytes, Array]:
    """The encoded data, and a copy of the prediction as it was read. Either input may be changing."""
    copied = memory.array(predicted.shape, predicted.dtype)
    old = dtypes.as_words(copied)
    found = changes.find(dtypes.as_words(values), dtypes.as_words(predicted), old)
    if found is None:
        old[:] = dtypes.as_words(predicted)
        return _of_every_word(memory.copy(values), old, quality), copied
    if not len(places := found.places):
        return _SAME, copied
    data: Bytes = _CHANGES + changes.encode(found)
    is_clustered = np.count_nonzero(places[1:] - places[:-1] == 1) > _CLUSTERED * len(places)
    if quality == 2 or is_clustered or len(places) > _CROWDED * len(old):
        found.add_to(dtypes.as_words(values := memory.copy(copied).view(values.dtype)))
        data = min(data, _of_every_word(values, old, quality), key=len)
    return data, copied


def _of_every_word(values: Array, old: Array, quality: int) -> Bytes:
    words = dtypes.as_words(values)
    if words[:16].data == old[:16].data and np.array_equal(words, old):
        return _SAME
    exponent_bits, best = dtypes.exponent_bits(values.dtype), None
    if exponent_bits and words.itemsize <= 4:
        out, mantissa_bits = memory.buffer(float_coder.max_size(len(words))), 8 * words.itemsize - exponent_bits - 1
        size = float_coder.encode(words, old, mantissa_bits, memory.array(words.shape, UNSIGNED[2]), out[1:])
        out.data[:1] = _FLOATS
        best = out[: 1 + size].data
        if len(words) >= _FEW_WORDS and size > _SPARSE * words.nbytes:
            return best
    residuals = np.subtract(words, old, out=memory.array(words.shape, words.dtype))
    tree = _RESIDUALS + steps.serialize(Search.at(quality).encode_residuals(residuals), residuals)
    return best if best and len(best) < len(tree) else tree


def _add_difference(data: Bytes, out: Array) -> None:
    """`out` holds the prediction."""
    words, method = dtypes.as_words(out), data[:1]
    if method == _RESIDUALS:
        steps.decode(data[1:], residuals := memory.array(words.shape, words.dtype))
        words += residuals
    elif method == _CHANGES:
        if (found := changes.decode(data[1:], len(words), words.dtype)) is None:
            raise CorruptDataError(_MALFORMED)
        found.add_to(words)
    elif data != _SAME:
        table = memory.array((float_coder.TABLE_ENTRIES,), UNSIGNED[4])
        if method != _FLOATS or words.itemsize not in (2, 4) or not float_coder.decode(data[1:], table, words):
            raise CorruptDataError(_MALFORMED)

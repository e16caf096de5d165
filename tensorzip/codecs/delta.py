"""A chunk as what sets it apart from a prediction, which comes from a base checkpoint."""

import numpy as np

from tensorzip.codecs import registry
from tensorzip.codecs.auto import codec as auto
from tensorzip.codecs.auto import decoding
from tensorzip.codecs.auto.search import Search
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

NUMBER = registry.DELTA
_SAME, _RESIDUALS, _FLOATS = b"\0", b"\1", b"\2"  # The first byte.
_FEW_WORDS = 8192  # Below this, the tables and states of the coder for floats may cost more than they save.
_SPARSE = 0.04  # Of the raw bytes. Below this, most words are unchanged, and a bitmap of the others may do better.


def encode(values: Array, predicted: Array, quality: int) -> Bytes:
    words, old = dtypes.as_words(values), dtypes.as_words(predicted)
    if np.array_equal(words[:16], old[:16]) and np.array_equal(words, old):
        return _SAME
    exponent_bits, best = dtypes.exponent_bits(values.dtype), None
    if exponent_bits and words.itemsize <= 4:
        out, mantissa_bits = memory.buffer(cpu.float_delta.max_size(len(words))), 8 * words.itemsize - exponent_bits - 1
        size = cpu.float_delta.encode(words, old, mantissa_bits, memory.array(words.shape, UNSIGNED[2]), out[1:])
        out.data[:1] = _FLOATS
        best = out[: 1 + size].data
        if len(words) >= _FEW_WORDS and size > _SPARSE * words.nbytes:
            return best
    residuals = np.subtract(words, old, out=memory.array(words.shape, words.dtype))
    tree = _RESIDUALS + auto.serialize(Search(quality).encode_residuals(residuals), residuals)
    return best if best and len(best) < len(tree) else tree


def decode(data: Bytes, out: Array) -> None:
    """`out` holds the prediction."""
    words, method = dtypes.as_words(out), data[:1]
    if method == _RESIDUALS:
        decoding.decode(data[1:], residuals := memory.array(words.shape, words.dtype))
        words += residuals
    elif data != _SAME:
        table = memory.array((cpu.float_delta.TABLE_ENTRIES,), UNSIGNED[4])
        if method != _FLOATS or words.itemsize not in (2, 4) or not cpu.float_delta.decode(data[1:], table, words):
            raise CorruptDataError("a chunk of the delta codec is malformed")


def describe(data: Bytes) -> str:
    return decoding.describe(data[1:]) if data[:1] == _RESIDUALS else "same" if data == _SAME else "floats"

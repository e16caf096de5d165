"""Floats that pass through zero. Their bits jump there, but as fixed-point numbers they are as smooth as the field."""

import numpy as np

from tensorzip.codecs.auto import statistics
from tensorzip.codecs.auto.statistics import Strides
from tensorzip.codecs.auto.tree import Encode, Fill, Node, Step, read_header, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

_MIN_WORDS = 4096
_MANTISSA_BITS = {4: 23, 8: 52}
_KEPT_ERROR_BITS = 5  # Bits that are this far below what prediction misses by are noise to it.
_WIDTHS = (15, 31)  # Bits of magnitude that let the integers be narrowed.


def encode(floats: Array, strides: Strides, encode_integers: Encode) -> Node | None:
    """None unless these float32 or float64 have both signs, use their last bit, and look no harder to predict so."""
    words, mantissa = floats.view(UNSIGNED[floats.itemsize]), _MANTISSA_BITS[floats.itemsize]
    picked = statistics.sample(floats)
    if floats.size < _MIN_WORDS or not 4 < np.count_nonzero(np.signbit(picked)) < len(picked) - 4:
        return None
    largest = np.maximum(floats.max(), -floats.min())
    if not np.isfinite(largest) or not (picked.view(words.dtype) & 1).any():
        return None
    highest = int(largest.view(words.dtype)) >> mantissa
    # A last place of the largest float is this many times one of the usual float, in bits.
    finer = highest - float(((np.abs(picked).view(words.dtype) >> mantissa).clip(highest - mantissa // 2)).mean())
    reach = strides.west + strides.north
    error = statistics.cost(words, strides.west, strides.north, reach=reach, is_float=True) - finer
    kept = next((bits for bits in _WIDTHS if 0 <= mantissa + 1 - bits < error - _KEPT_ERROR_BITS), mantissa + 1)
    if (unit := highest + 1 - kept) < 1:
        return None
    integers, out = memory.array(words.shape, np.dtype(f"i{words.itemsize}")), memory.buffer(words.nbytes + 32)
    header = wire.varints(unit)
    out.data[: len(header)] = header
    end = len(header) + cpu.fixed_point.split(words, unit, integers, out[len(header) :])
    out[end : end + cpu.fixed_point.PADDING] = 0
    if 8 * end / words.size > mantissa + 1 - kept + mantissa / 4:  # Most are far below the largest.
        return None
    return Node(Step.FIXED, out[: end + cpu.fixed_point.PADDING], encode_integers(integers))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (unit,), rest = read_header(parameters, 1, Step.FIXED)
    require(out.itemsize >= 4 and 0 < unit < 1 << (8 * out.itemsize - 1 - _MANTISSA_BITS[out.itemsize]), Step.FIXED)
    fill(out)
    require(cpu.fixed_point.join(np.frombuffer(rest, np.uint8), unit, out), Step.FIXED)

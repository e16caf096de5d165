"""Floats that are independent draws, as weights are, need no search. The quick test for that is our own."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.entropy import runs
from tensorzip.codecs.protocol import Chunk, Settings
from tensorzip.codecs.tree import NODE_BYTES, Leaf, Node
from tensorzip.codecs.values import fields
from tensorzip.codecs.weights import exponents, planes
from tensorzip.codecs.words import GOLDEN, scattered
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import UNSIGNED, Array, DType
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, cast, fill, itemsize, shift_right, stack

_PAIRS = 192
_SLOT_BITS = 12
_SLOTS = 1 << _SLOT_BITS
_LONGEST_RUN = 512
_SPARSE = 0.04  # The share of one value at which a bitmap may pay.
_MIN_WORDS = 64  # Fewer are too few to sample.
_MUST_SAVE = (2.0, 0.5)  # For qualities 0 and 1, the bits a word for which weights are searched.
_WORTH_SEARCHING = 128  # Bytes that it must promise beyond that, so that a model's many biases are left alone.
_USUAL_SAVING = 6  # Bits a word, of coding the exponents.
_CLEAR_MARGIN, _MOST_SAMPLED_BITS = 2.5, 15  # A sample cannot tell higher entropies apart.
_MEASURABLE_WORDS = 4096
_NO_SIZES = np.empty(0, np.int64)
_COLUMNS = 11
_IS_PLANES, _QUALITY, _BYTES, _EXPONENT_BITS, _WIDTH, _BIAS, _ROTATION, _WEST, _NORTH, _OTHER, _HEAD = range(_COLUMNS)


class _Plan(NamedTuple):
    coder: Leaf
    row: bytes  # What the kernel needs to know of the array.
    room: int
    work_bytes: int


def attempt(array: Array, settings: Settings) -> tuple[Node | None, bool]:
    """Floats coded one by one, if they may be weights; and whether they have nothing more to find.

    It reads each word that it stores once, so `array` may be changing, and weights need not be copied first.
    """
    if not settings.may_predict or not (plan := _plan(array.dtype, array.shape, settings.quality)):
        return None, False
    node, is_best = _attempt(array, plan)
    # An optimizer's variances have exponents too widely spread for their codec, and as little else to find.
    if not node and _is_noise(array, 8.0 * array.itemsize - _USUAL_SAVING) and not fields.may_be_table(array):
        return _attempt(array, _plan(array.dtype, array.shape, settings.quality, must_be_planes=True) or plan)
    return node, is_best


def _attempt(array: Array, plan: _Plan) -> tuple[Node | None, bool]:
    out = memory.buffer(plan.room)
    work = memory.buffer(plan.work_bytes) if plan.work_bytes else out
    size = _attempt_each(dtypes.as_bytes(array), plan.row, out, work, _NO_SIZES)
    return Node(plan.coder.step, out.data[: abs(size)]) if size else None, size > 0


def attempt_many(arrays: Sequence[Array], quality: int) -> list[Chunk | None]:
    """In one call of the kernel, the chunks of small arrays that have nothing more to find. The others get None."""
    chunks: list[Chunk | None] = [None] * len(arrays)
    plans = {i: plan for i, array in enumerate(arrays) if (plan := _plan(array.dtype, array.shape, quality))}
    if not plans:
        return chunks
    data, table = b"".join([arrays[i].tobytes() for i in plans]), b"".join([plan.row for plan in plans.values()])
    out, sizes = memory.buffer(len(data) + exponents.SLACK).data, np.empty(len(plans), np.int64)
    _attempt_each(data, table, out, memory.buffer(len(data) + runs.WORK_BYTES), sizes)
    start = 0
    for (i, plan), size in zip(plans.items(), sizes.tolist(), strict=True):
        if size > 0:
            chunks[i], start = Chunk(plan.coder.number, out[start : start + size]), start + size
    return chunks


@functools.lru_cache(maxsize=256)
def _plan(dtype: DType, shape: tuple[int, ...], quality: int, must_be_planes: bool = False) -> _Plan | None:
    """None for an array that cannot be weights."""
    count, bits = math.prod(shape), dtypes.exponent_bits(dtype)
    if quality == 2 or count < _MIN_WORDS or not _may_be_weights(dtype) or dtypes.is_big_endian(dtype):
        return None
    is_planes, nbytes = must_be_planes or count < exponents.MIN_WORDS or bits < 8, count * dtype.itemsize
    facts = is_planes, quality, nbytes, bits, *planes.arrangement(dtype, quality), *strides_of(shape), NODE_BYTES
    row = np.array(facts, np.int64).tobytes()
    if is_planes:
        return _Plan(planes.PLANES, row, nbytes + planes.MAX_HEADER_BYTES, count + runs.WORK_BYTES)
    return _Plan(exponents.EXPONENTS, row, exponents.room_for(count, dtype.itemsize), 0)


@kernel(data="u8", table="u8", out="u8", work="u8", sizes="i64")
def _attempt_each(data: Pointer, table: Pointer, out: Pointer, work: Pointer, sizes: Pointer) -> int:
    """Return the last size, and fill `sizes` as far as it goes. One is negative if there is more to find, or 0.

    The arrays lie end to end in `data`, and so do the chunks whose sizes are positive in `out`.
    """
    size = 0
    for i in range(len(table) // (8 * _COLUMNS)):
        row = cast(table, np.int64) + i * _COLUMNS
        if row[_WIDTH] == 2:
            size = _attempt_one(cast(data[: row[_BYTES]], np.uint16), row, out, work)
        else:
            size = _attempt_one(cast(data[: row[_BYTES]], np.uint32), row, out, work)
        if i < len(sizes):
            sizes[i] = size
        data, out = data + row[_BYTES], out + max(size, 0)
    return size


@routine
def _attempt_one(words: Pointer, row: Pointer, out: Pointer, work: Pointer) -> int:
    quality = row[_QUALITY]
    if row[_IS_PLANES]:
        size = planes.encode_bytes(cast(words, np.uint8), row[_WIDTH], row[_BIAS], row[_ROTATION], quality, out, work)
    else:
        size = max(exponents.encode_words(words, quality, out), 0)
    if not size or size + row[_HEAD] >= row[_BYTES]:
        return -size
    bits = 8 * (size + row[_HEAD]) / len(words) - _MUST_SAVE[quality]
    return size if _looks_like_noise(words, row[_EXPONENT_BITS], bits, row[_WEST], row[_NORTH], row[_OTHER]) else -size


def needs_more_than(array: Array, size: int) -> bool:
    """Whether floats are plainly too noisy to fit in this many bytes, which takes less time than to try."""
    bits = 8 * size / array.size + _CLEAR_MARGIN
    is_measurable = _may_be_weights(array.dtype) and array.size >= _MEASURABLE_WORDS and bits < _MOST_SAMPLED_BITS
    return is_measurable and _is_noise(array, bits)


@functools.lru_cache(maxsize=64)
def _may_be_weights(dtype: DType) -> bool:
    return dtypes.exponent_bits(dtype) in (5, 8) and dtypes.word_size(dtype) == dtype.itemsize


def _is_noise(array: Array, bits: float) -> bool:
    words = array.view(UNSIGNED[array.itemsize])
    return _looks_like_noise(words, dtypes.exponent_bits(array.dtype), bits, *strides_of(array.shape))


@functools.lru_cache(maxsize=256)
def strides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Along the last three axes that are longer than one, and 0 for those that are missing."""
    strides = [math.prod(shape[axis + 1 :]) for axis in reversed(range(len(shape))) if shape[axis] > 1]
    return (*strides, 0, 0, 0)[:3]


@kernel(words="u16 u32")
def _looks_like_noise(
    words: Pointer, exponent_bits: int, bits_a_word: float, west: int, north: int, other: int
) -> bool:
    """`bits_a_word` is what a predictor must get below. The last three arguments are the neighbours' strides, or 0.

    No address depends on the words' values, so they may change meanwhile.
    """
    below, toll = 8 * itemsize(words) - exponent_bits - 2, 8 * _WORTH_SEARCHING / len(words)
    bits_a_word -= toll
    if _are_related(words, west, below) or _are_related(words, north, below) or _are_related(words, other, below):
        near = sampling.costs(cast(words, np.uint8), itemsize(words), True, 256, west, north, other, len(words))
        if min(near[4], near[5]) < bits_a_word:
            return False
    if _repeats(words):
        return False
    if itemsize(words) == 4 and sampling.decimal_places(cast(words, np.float32), 9) >= 0:
        return False
    _, common_share, _, entropy = sampling.values(cast(words, np.uint8), itemsize(words))
    return common_share < _SPARSE + toll / (8 * itemsize(words)) and entropy + 1.5 >= bits_a_word


@routine
def _are_related(words: Pointer, stride: int, below: int) -> bool:
    """Whether neighbours often have the same sign, exponent and top bit of mantissa. In weights, one pair in 16 has."""
    step, alike = (len(words) - stride) // _PAIRS, 0
    for pair in range(_PAIRS if stride and step else 0):
        i = scattered(pair, step)
        alike += (words[i] ^ words[i + stride]) >> below == 0
    return 6 * alike > _PAIRS


@routine
def _repeats(words: Pointer) -> bool:
    """Whether either of two runs of words occurs again. Any copy spans one of the evenly spaced probes."""
    run, seen = min(_LONGEST_RUN, len(words) // 16), stack(_SLOTS, np.uint32)
    first, second, found = len(words) // 4 // run * run + 1, 5 * len(words) // 8 // run * run + 1, 0
    fill(seen, 0)
    for i in range(run - 1):
        for digest in _digest(words + (first + i)), _digest(words + (second + i)):
            seen[shift_right(digest, -_SLOT_BITS)] = digest >> 20
    for i in range(0, len(words) - 8, run):
        digest = _digest(words + i)
        found += seen[shift_right(digest, -_SLOT_BITS)] == (digest >> 20) & 0xFFFF_FFFF
        seen[shift_right(digest, -_SLOT_BITS)] = digest >> 20
    return found > 0


@inline
def _digest(words: Pointer) -> int:
    window = cast(words, np.int64)
    return (window[0] ^ shift_right(window[1], 7)) * GOLDEN

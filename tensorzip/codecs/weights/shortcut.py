"""Floats that are independent draws, as weights are, need no search. The quick test for that is our own."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.entropy import runs
from tensorzip.codecs.protocol import Chunk, Settings
from tensorzip.codecs.tree import NODE_BYTES, Node, bits_a_word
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
_WORTH_LINKING = 16  # Arrays at once. A first save of a few tensors should not wait for one more kernel.
_COLUMNS = 11
_CODEC, _IS_PLANES, _BYTES, _EXPONENT_BITS, _WIDTH, _BIAS, _ROTATION, _WEST, _NORTH, _OTHER, _NODE_BYTES = range(
    _COLUMNS
)


def attempt(array: Array, settings: Settings) -> tuple[Node | None, bool]:
    """Floats coded one by one, if they may be weights; and whether they have nothing more to find.

    It reads each word that it stores once, so `array` may be changing, and weights need not be copied first.
    """
    if settings.quality == 2 or not settings.may_predict or array.size < _MIN_WORDS or not _may_be_weights(array.dtype):
        return None, False
    coded = _encode(array, settings)
    if coded is None or coded.size >= array.nbytes:
        return coded, False
    return coded, _is_noise(array, bits_a_word(coded, array) - _MUST_SAVE[settings.quality])


def attempt_many(arrays: Sequence[Array], quality: int) -> list[Chunk | None]:
    """In one call of a kernel, the chunks of small arrays that `attempt` would find to have nothing more to find.

    The others get None, as do all if there are few. Each array is read once, into a copy.
    """
    chunks: list[Chunk | None] = [None] * len(arrays)
    rows = {i: row for i, array in enumerate(arrays) if (row := _row(array.dtype, array.shape, quality))}
    if len(rows) < _WORTH_LINKING:
        return chunks
    data = b"".join([arrays[i].tobytes() for i in rows])
    out, sizes = memory.buffer(len(data) + exponents.SLACK).data, np.empty(len(rows), np.int64)
    table, work = np.frombuffer(b"".join(rows.values()), np.int64), memory.buffer(len(data) + runs.WORK_BYTES)
    _attempt_each(data, table, quality, _MUST_SAVE[quality], out, work, sizes)
    start = 0
    for i, codec, size in zip(rows, table[_CODEC::_COLUMNS].tolist(), sizes.tolist(), strict=True):
        if size:
            chunks[i], start = Chunk(codec, out[start : start + size]), start + size
    return chunks


@functools.lru_cache(maxsize=256)
def _row(dtype: DType, shape: tuple[int, ...], quality: int) -> bytes | None:
    """What `_attempt_each` needs to know of an array, if that may be weights."""
    count = math.prod(shape)
    if quality == 2 or count < _MIN_WORDS or not _may_be_weights(dtype) or dtypes.is_big_endian(dtype):
        return None
    codec = planes.PLANES if _suits_planes(dtype, count) else exponents.EXPONENTS
    facts = codec.number, codec is planes.PLANES, count * dtype.itemsize, dtypes.exponent_bits(dtype)
    return np.array([*facts, *planes.arrangement(dtype, quality), *strides_of(shape), NODE_BYTES], np.int64).tobytes()


@kernel(data="u8", table="i64", out="u8", work="u8", sizes="i64")
def _attempt_each(
    data: Pointer, table: Pointer, quality: int, must_save: float, out: Pointer, work: Pointer, sizes: Pointer
) -> None:
    """The arrays lie end to end in `data`, and so do their chunks in `out`. One that is not taken has a size of 0."""
    for i in range(len(sizes)):
        row = table + i * _COLUMNS
        if row[_WIDTH] == 2:
            size = _attempt_one(cast(data[: row[_BYTES]], np.uint16), row, quality, must_save, out, work)
        else:
            size = _attempt_one(cast(data[: row[_BYTES]], np.uint32), row, quality, must_save, out, work)
        sizes[i], data, out = size, data + row[_BYTES], out + size


@routine
def _attempt_one(words: Pointer, row: Pointer, quality: int, must_save: float, out: Pointer, work: Pointer) -> int:
    if row[_IS_PLANES]:
        size = planes.encode_bytes(cast(words, np.uint8), row[_WIDTH], row[_BIAS], row[_ROTATION], quality, out, work)
    else:
        size = exponents.encode_words(words, quality, out)
    if size < 0 or size + row[_NODE_BYTES] >= row[_BYTES]:
        return 0
    bits = 8 * (size + row[_NODE_BYTES]) / len(words) - must_save
    return size if _looks_like_noise(words, row[_EXPONENT_BITS], bits, row[_WEST], row[_NORTH], row[_OTHER]) else 0


def needs_more_than(array: Array, size: int) -> bool:
    """Whether floats are plainly too noisy to fit in this many bytes, which takes less time than to try."""
    bits = 8 * size / array.size + _CLEAR_MARGIN
    is_measurable = _may_be_weights(array.dtype) and array.size >= _MEASURABLE_WORDS and bits < _MOST_SAMPLED_BITS
    return is_measurable and _is_noise(array, bits)


@functools.lru_cache(maxsize=64)
def _may_be_weights(dtype: DType) -> bool:
    return dtypes.exponent_bits(dtype) in (5, 8) and dtypes.word_size(dtype) == dtype.itemsize


def _suits_planes(dtype: DType, count: int) -> bool:
    return count < exponents.MIN_WORDS or dtypes.exponent_bits(dtype) < 8


def _encode(array: Array, settings: Settings) -> Node | None:
    if _suits_planes(array.dtype, array.size):
        return planes.PLANES.node(array, settings.quality)
    if (coded := exponents.encode(dtypes.as_words(array), settings.quality)) is not None:
        return Node(exponents.EXPONENTS.step, coded)
    # An optimizer's variances have exponents too widely spread for that codec, and as little else to find.
    is_noise = _is_noise(array, 8.0 * array.itemsize - _USUAL_SAVING)
    return planes.PLANES.node(array, settings.quality) if is_noise and not fields.may_be_table(array) else None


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

"""Bitmap coding of sparse data, or null suppression, a common technique with no single source.

Words become a bitmap of those that are not the common value, and the list of those.
"""

import numpy as np

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array, as_int64, wrapped
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, kernel
from tensorzip.kernels.language import (
    Pointer,
    constants,
    count_ones,
    itemsize,
    lanes_in_16_bytes,
    load,
    reinterpret,
    shuffle_bytes,
    splat,
    store,
    trailing_zeros,
)


def _expansions(width: int) -> Array:
    """For each bitmap of the words in 16 bytes, the shuffle that moves packed words to its set bits."""
    bits = (np.arange(256)[:, None] >> (np.arange(16) // width)) & 1
    return np.where(bits, bits.cumsum(axis=1) - 1, 0x80).astype(np.uint8)


_EXPANSIONS = np.concatenate([_expansions(width) for width in (2, 4, 8)]).ravel()


def _in_64_bit_words(bitmap: Array) -> Array:
    padded = np.zeros(-(-len(bitmap) // 8), np.uint64)
    padded.view(np.uint8)[: len(bitmap)] = bitmap
    return padded


def encode(words: Array, common: int, encode_bitmap: Encode, encode_rest: Encode) -> Node | None:
    """A bitmap of the words that are not the common one, and those words; or None if there are none."""
    common = wrapped(common, words)
    bitmap = np.packbits(words != common, bitorder="little")
    groups = _in_64_bit_words(bitmap)
    rest = np.empty(np.bitwise_count(groups).sum(), words.dtype)
    if not len(rest):
        return None
    gather(words, groups.view(np.int64), rest)
    return Node(SPARSE, wire.varints(common), encode_bitmap(bitmap), encode_rest(rest))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [common] = read_numbers(parameters, 1)
    groups = np.zeros(-(-out.size // 64), np.int64)
    fill(np.frombuffer(groups, np.uint8, -(-out.size // 8)))
    require((count := _count(groups, out.size)) > 0)
    fill(rest := memory.array((count,), out.dtype))
    scatter(rest, groups, as_int64(common), out)


def encode_bits(words: Array, encode_child: Encode) -> Node:
    """Zeros and ones, eight to a byte."""
    return Node(BITS, b"", encode_child(np.packbits(words, bitorder="little")))


def decode_bits(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(not parameters)
    fill(packed := np.empty(-(-out.size // 8), np.uint8))
    out.ravel()[:] = np.unpackbits(packed, count=out.size, bitorder="little")


SPARSE = Step(20, "sparse", decode, children=2)
BITS = Step(21, "bits", decode_bits, children=1)


@kernel(words=WORDS, bitmap="i64", values=WORDS)
def gather(words: Pointer, bitmap: Pointer, values: Pointer) -> None:
    """The bitmap is in 64-bit words."""
    count = 0
    for group in range(len(bitmap)):
        bits = bitmap[group]
        while bits:
            values[count] = words[64 * group + trailing_zeros(bits)]
            bits, count = bits & (bits - 1), count + 1


@kernel(bitmap="i64")
def _count(bitmap: Pointer, size: int) -> int:
    """The bits that are set, or 0 if one is past the first `size`."""
    count = 0
    for group in range(len(bitmap)):
        count += count_ones(bitmap[group])
    return 0 if size % 64 and bitmap[len(bitmap) - 1] >> (size % 64) else count


@kernel(values=WORDS, bitmap="i64", words=WORDS)
def scatter(values: Pointer, bitmap: Pointer, common: int, words: Pointer) -> None:
    """The bitmap must have a bit for each value, and none past the last word."""
    count, lanes = 0, lanes_in_16_bytes(words)
    is_dense = itemsize(words) > 1 and 2 * lanes * len(values) > len(words)
    expansions = constants(_EXPANSIONS) + itemsize(words) // 4 * 256 * 16
    for group in range(len(bitmap)):
        bits, target = bitmap[group], words + 64 * group
        if bits == -1:
            store(target, load(values + count, 64))
            count += 64
            continue
        if is_dense and count + 64 <= len(values) and len(target) >= 64:
            for i in range(0, 64, lanes):
                chosen = (bits >> i) & ((1 << lanes) - 1)
                packed = reinterpret(load(values + count, lanes) ^ common, np.uint8)
                store(
                    target + i, reinterpret(shuffle_bytes(packed, load(expansions + 16 * chosen, 16)), words) ^ common
                )
                count += count_ones(chosen)
            continue
        if len(target) >= 64:
            store(target, splat(common, words, 64))
        else:
            for i in range(len(target)):
                target[i] = common
        while bits:
            target[trailing_zeros(bits)] = values[count]
            bits, count = bits & (bits - 1), count + 1

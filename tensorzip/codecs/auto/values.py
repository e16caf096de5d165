"""Transforms that use what values occur, wherever they stand."""

from collections.abc import Callable

import numpy as np

from tensorzip.codecs.auto.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

MAX_DICTIONARY = 1 << 16


def width_for(largest: int) -> int:
    return next(width for width in UNSIGNED if largest < 1 << (8 * width))


def _wrapped(number: int, words: Array) -> int:
    return number & ((1 << (8 * words.itemsize)) - 1)


def narrow(words: Array, lowest: int, step: int, largest: int, encode: Encode) -> Node:
    """Words as lowest + step * n, with n up to `largest` in the narrowest type."""
    parameters, numbers = narrowed(words, lowest, step, largest)
    return Node(Step.RANGE, parameters, encode(numbers))


def narrowed(words: Array, lowest: int, step: int, largest: int) -> tuple[bytes, Array]:
    lowest, width = _wrapped(lowest, words), width_for(largest)
    numbers = memory.array(words.shape, UNSIGNED[width])
    numbers[...] = (words - lowest) // step if step > 1 else words
    if lowest and step == 1:
        numbers -= _wrapped(lowest, numbers)
    return wire.varints(width, lowest, step), numbers


def decode_narrow(parameters: Bytes, out: Array, fill: Fill) -> None:
    width, lowest, step = read_numbers(parameters, 3, Step.RANGE)
    require(width in UNSIGNED and width <= out.itemsize, Step.RANGE)
    if width < out.itemsize:
        fill(numbers := memory.array(out.shape, UNSIGNED[width]))
        cpu.widen.scale_and_shift(numbers, _as_int64(step), _as_int64(lowest), out)
        return
    fill(out)
    if step != 1:
        out *= _wrapped(step, out)
    if lowest:
        out += _wrapped(lowest, out)


def find_dictionary(words: Array, group: int, limit: int) -> tuple[Array, Array] | None:
    """The distinct items of `group` words, as int64, and each item's index; or None if there are over `limit`."""
    indices, entries = memory.array((words.size // group,), UNSIGNED[2]), np.empty(limit, np.int64)
    slots = memory.array((4 << (limit.bit_length() - 1),), np.dtype(np.int32))
    count = cpu.dictionary.build(dtypes.as_bytes(words), group * words.itemsize, indices, entries, slots)
    return (entries[:count], indices) if count > 0 else None


def dictionary(
    words: Array, group: int, entries: Array, indices: Array, keys: Array
) -> Callable[[Encode, Encode], Node]:
    """Items as indices into a table that is sorted by `keys`, so that near values get near indices.

    The result takes the functions that encode the table and the indices, so that several can be tried.
    """
    order = np.argsort(keys, kind="stable")
    ranks = np.empty_like(entries)
    ranks[order] = np.arange(len(order))
    ranked = memory.array(words.shape if group == 1 else words.shape[:-1], UNSIGNED[width_for(len(entries) - 1)])
    cpu.dictionary.look_up(indices, ranks, ranked.itemsize, dtypes.as_bytes(ranked))
    table = entries[order].view(words.dtype).reshape(len(entries), -1)[:, :group].ravel()
    parameters = wire.varints(group, len(entries))
    return lambda encode_table, encode: Node(Step.DICTIONARY, parameters, encode_table(table), encode(ranked))


def decode_dictionary(parameters: Bytes, out: Array, fill: Fill) -> None:
    group, count = read_numbers(parameters, 2, Step.DICTIONARY)
    require(0 < group * out.itemsize <= 8 and out.size % group == 0, Step.DICTIONARY)
    require(0 < count <= min(MAX_DICTIONARY, out.size // group), Step.DICTIONARY)
    fill(table := np.empty(count * group, out.dtype))
    fill(indices := memory.array((out.size // group,), UNSIGNED[width_for(count - 1)]))
    require(indices.max() < count, Step.DICTIONARY)
    entries = np.zeros(count, np.int64)
    entries.view(out.dtype).reshape(count, -1)[:, :group] = table.reshape(count, group)
    cpu.dictionary.look_up(indices, entries, group * out.itemsize, dtypes.as_bytes(out))


def _in_64_bit_words(bitmap: Array) -> Array:
    padded = np.zeros(-(-len(bitmap) // 8), np.uint64)
    padded.view(np.uint8)[: len(bitmap)] = bitmap
    return padded


def sparse(words: Array, common: int, encode_bitmap: Encode, encode_rest: Encode) -> Node | None:
    """A bitmap of the words that are not the common one, and those words; or None if there are none."""
    common = _wrapped(common, words)
    bitmap = np.packbits(words != common, bitorder="little")
    groups = _in_64_bit_words(bitmap)
    rest = np.empty(np.bitwise_count(groups).sum(), words.dtype)
    if not len(rest):
        return None
    cpu.sparse.gather(words, groups.view(np.int64), rest)
    return Node(Step.SPARSE, wire.varints(common), encode_bitmap(bitmap), encode_rest(rest))


def decode_sparse(parameters: Bytes, out: Array, fill: Fill) -> None:
    [common] = read_numbers(parameters, 1, Step.SPARSE)
    fill(bitmap := np.empty(-(-out.size // 8), np.uint8))
    groups = _in_64_bit_words(bitmap)
    rest = memory.array((int(np.bitwise_count(groups).sum()),), out.dtype)
    require(len(rest) and int(bitmap[-1]) >> (out.size % 8 or 8) == 0, Step.SPARSE)
    fill(rest)
    cpu.sparse.scatter(rest, groups.view(np.int64), _as_int64(common), out)


def bits(words: Array, encode: Encode) -> Node:
    """Zeros and ones, eight to a byte."""
    return Node(Step.BITS, b"", encode(np.packbits(words, bitorder="little")))


def decode_bits(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(not parameters, Step.BITS)
    fill(packed := np.empty(-(-out.size // 8), np.uint8))
    out.ravel()[:] = np.unpackbits(packed, count=out.size, bitorder="little")


def order(words: Array, encode: Encode) -> Node:
    """Floats as signed integers that sort in the same order."""
    integers = memory.copy(words)
    cpu.signs.order(integers)
    return Node(Step.ORDER, b"", encode(integers.view(f"i{words.itemsize}")))


def decode_order(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(not parameters, Step.ORDER)
    fill(out)
    cpu.signs.order(out)


def _as_int64(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def zigzag(words: Array, centre: int, encode: Encode) -> Node:
    """Distances from a centre, zigzagged so that small ones of either sign are small numbers."""
    zigzagged = memory.array(words.shape, words.dtype)
    cpu.signs.to_zigzag(words, _as_int64(centre), zigzagged)
    return Node(Step.FOLD, wire.varints(_wrapped(centre, words)), encode(zigzagged))


def decode_zigzag(parameters: Bytes, out: Array, fill: Fill) -> None:
    [centre] = read_numbers(parameters, 1, Step.FOLD)
    fill(out)
    cpu.signs.from_zigzag(out, _as_int64(centre))


def bins(words: Array, encode_tokens: Encode) -> Node:
    """Words of two bytes or more as one-byte tokens, and plain bits that stay in this node."""
    tokens, out = memory.array(words.shape, UNSIGNED[1]), memory.buffer(words.nbytes + cpu.bins.MAX_TABLE_BYTES)
    size = cpu.bins.encode(words, tokens, out, memory.buffer(cpu.bins.WORK_BYTES))
    return Node(Step.BINS, out[:size], encode_tokens(tokens))


def decode_bins(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(out.itemsize > 1, Step.BINS)
    fill(tokens := memory.array(out.shape, UNSIGNED[1]))
    require(cpu.bins.decode(np.frombuffer(parameters, np.uint8), tokens, out), Step.BINS)

"""Alphabet extension (Shannon, 1948): two, four or eight small symbols as one byte, with an escape for the others.

The entropy coder then has fewer symbols to code, and Huffman's whole bits lose less on each.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    bits_to_mask,
    cast,
    convert,
    copy,
    count_ones,
    load,
    mask_to_bits,
    minimum,
    reinterpret,
    splat,
    store,
    trailing_zeros,
    where,
)

GROUP = 64
_LANES = 32
_SAMPLES = 64  # Vectors.
_FEWEST, _FEWEST_FOR_PAIRS = 4096, 16384  # Symbols that repay the larger table.


@routine
def choose(symbols: Pointer) -> int:
    """The bits to give each symbol, or 0 if they are better coded as they are."""
    if len(symbols) < _FEWEST:
        return 0
    from_1 = from_3 = from_15 = 0
    for sample in range(_SAMPLES):
        lanes = load(symbols + sample * (len(symbols) // _SAMPLES), _LANES)
        from_1 += count_ones(mask_to_bits(lanes > 0))
        from_3 += count_ones(mask_to_bits(lanes > 2))
        from_15 += count_ones(mask_to_bits(lanes > 14))
    total = _SAMPLES * _LANES
    if 16 * from_1 < total:
        return 1 if from_1 else 0
    if 12 * from_3 < total:
        return 2
    return 4 if len(symbols) >= _FEWEST_FOR_PAIRS and 3 * from_1 < 2 * total and 16 * from_15 < total else 0


@inline
def packed_size(count: int, bits: int) -> int:
    return count // GROUP * (GROUP // 8) * bits


@routine
def pack(symbols: Pointer, bits: int, packed: Pointer, escapes: Pointer) -> int:
    """Return the number of escapes. What is left after the last whole group counts among them."""
    whole, top, count = len(symbols) // GROUP * GROUP, (1 << bits) - 1, 0
    for first in range(0, whole, GROUP):
        for i in range(first, first + GROUP, _LANES):
            lanes, out = minimum(load(symbols + i, _LANES), top), packed + (i >> 3) * bits
            if bits == 1:
                cast(out, np.uint32)[0] = mask_to_bits(lanes != 0)
            elif bits == 2:
                quads = reinterpret(lanes, np.uint32)
                store(out, quads | (quads >> 6) | (quads >> 12) | (quads >> 18))
            else:
                pairs = reinterpret(lanes, np.uint16)
                store(out, pairs | (pairs >> 4))
        escaped = mask_to_bits(load(symbols + first, GROUP) > top - 1)
        while escaped:
            escapes[count] = symbols[first + trailing_zeros(escaped)]
            escaped, count = escaped & (escaped - 1), count + 1
    copy(symbols + whole, escapes + count, len(symbols) - whole)
    return count + len(symbols) - whole


@routine
def unpack(packed: Pointer, bits: int, escapes: Pointer, symbols: Pointer) -> bool:
    """False unless the escapes are exactly as many as are needed."""
    if bits == 1:
        count = _unpack_groups(packed, 1, escapes, symbols)
    else:
        count = (
            _unpack_groups(packed, 2, escapes, symbols) if bits == 2 else _unpack_groups(packed, 4, escapes, symbols)
        )
    left = len(symbols) % GROUP
    if count < 0 or count + left != len(escapes):
        return False
    copy(escapes + count, symbols + (len(symbols) - left), left)
    return True


@inline
def _unpack_groups(packed: Pointer, bits: Constant, escapes: Pointer, symbols: Pointer) -> int:
    count = 0
    for first in range(0, len(symbols) // GROUP * GROUP, GROUP):
        escaped = 0
        for i in range(0, GROUP, _LANES):
            source = packed + ((first + i) >> 3) * bits
            if bits == 1:
                lanes = where(bits_to_mask(cast(source, np.uint32)[0], _LANES), splat(1, np.uint8, _LANES), 0)
            elif bits == 2:
                quads = convert(load(source, 8), np.uint32)
                lanes = reinterpret(quads | (quads << 6) | (quads << 12) | (quads << 18), np.uint8) & 3
            else:
                pairs = convert(load(source, 16), np.uint16)
                lanes = reinterpret(pairs | (pairs << 4), np.uint8) & 15
            store(symbols + (first + i), lanes)
            escaped |= mask_to_bits(lanes == (1 << bits) - 1) << i
        if count + count_ones(escaped) > len(escapes):
            return -1
        while escaped:
            symbols[first + trailing_zeros(escaped)] = escapes[count]
            escaped, count = escaped & (escaped - 1), count + 1
    return count

"""Bit-plane packing, a common technique with no single source.

Bytes of which only some bits vary, stored as one bitmap for each of those bits.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    bits_to_mask,
    cast,
    count_ones,
    fill,
    load,
    mask_to_bits,
    reduce_or,
    splat,
    store,
    where,
)

_LANES = 32


@routine
def varying_bits(symbols: Pointer) -> int:
    """The mask of the bits that are not the same in every byte."""
    found, whole = 0, len(symbols) // 256 * 256
    for start in range(0, whole, 256):
        differences = splat(0, np.uint8, _LANES)
        for i in range(start, start + 256, _LANES):
            differences |= load(symbols + i, _LANES) ^ symbols[0]
        found |= reduce_or(differences)
        if found == 0xFF:
            return found
    for i in range(whole, len(symbols)):
        found |= symbols[i] ^ symbols[0]
    return found


@inline
def packed_size(count: int, varying: int) -> int:
    return count_ones(varying) * ((count + 7) // 8)


@routine
def pack(symbols: Pointer, varying: int, out: Pointer) -> None:
    whole, size = len(symbols) // _LANES * _LANES, (len(symbols) + 7) // 8
    for bit in range(8):
        if (varying >> bit) & 1:
            for i in range(0, whole, _LANES):
                cast(out, np.uint32)[i >> 5] = mask_to_bits(load(symbols + i, _LANES) & (1 << bit) != 0)
            fill(out[whole >> 3 : size], 0)
            for i in range(whole, len(symbols)):
                out[i >> 3] |= ((symbols[i] >> bit) & 1) << (i & 7)
            out += size


@routine
def unpack(bitmaps: Pointer, varying: int, fixed: int, symbols: Pointer) -> None:
    whole, size = len(symbols) // _LANES * _LANES, (len(symbols) + 7) // 8
    fill(symbols, fixed)
    for bit in range(8):
        if (varying >> bit) & 1:
            for i in range(0, whole, _LANES):
                known, is_set = load(symbols + i, _LANES), bits_to_mask(cast(bitmaps, np.uint32)[i >> 5], _LANES)
                store(symbols + i, where(is_set, known | (1 << bit), known))
            for i in range(whole, len(symbols)):
                symbols[i] |= ((bitmaps[i >> 3] >> (i & 7)) & 1) << bit
            bitmaps += size

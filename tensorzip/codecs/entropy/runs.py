"""Order-0 entropy coding: a run of bytes, stored in whichever of four ways suits it.

The choice is our own. See `huffman` and `rans` for the coders and their sources.
"""

import math

import numpy as np

from tensorzip.codecs.entropy import bitmaps, huffman, prefix_code, rans
from tensorzip.codecs.entropy.histogram import count_bytes, estimate_coded_size, estimate_counts
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, copy, stack

RAW, BITMAPS, HUFFMAN, RANS = range(4)
WORK_BYTES = max(huffman.WORK_BYTES, rans.WORK_BYTES)

# For each quality, the savings that repay the time: in bits a symbol for Huffman over plain bits,
# and in bits for each byte of the words for rANS over Huffman.
_CODING_MUST_SAVE = (0.4, 0.2, 0.03)
_RANS_MUST_SAVE = (0.4, 0.1, 0.001)


@routine
def encode(symbols: Pointer, quality: int, width: int, work: Pointer) -> tuple[int, int]:
    """Return the mode and the size. Unless the mode is RAW, the result is in `work`.

    Each symbol is part of a word of `width` bytes. `work` needs WORK_BYTES more than the symbols.
    """
    varying = bitmaps.varying_bits(symbols)
    packed_size = 2 + bitmaps.packed_size(len(symbols), varying)
    limit = min(packed_size, len(symbols)) - int(_CODING_MUST_SAVE[quality] * len(symbols) / 8)
    if varying and estimate_coded_size(symbols) < limit:
        counts, lengths = stack(256, np.int64), stack(256, np.uint8)
        if quality == 2:
            count_bytes(symbols, counts)
        else:
            estimate_counts(symbols, counts)
        prefix_code.choose_lengths(counts, lengths)
        if _bits_saved_by_rans(counts, lengths) > _RANS_MUST_SAVE[quality] * width * len(symbols):
            mode, size = RANS, rans.encode(symbols, counts, work, limit)
        else:
            mode, size = HUFFMAN, huffman.encode(symbols, lengths, work, limit)
        if size >= 0:
            return mode, size
    if packed_size >= len(symbols):
        return RAW, len(symbols)
    work[0], work[1] = varying, symbols[0] & ~varying
    bitmaps.pack(symbols, varying, work + 2)
    return BITMAPS, packed_size


@inline
def _bits_saved_by_rans(counts: Pointer, lengths: Pointer) -> float:
    total, saved = 0, -160.0  # Its final states cost about this much more than Huffman's stream sizes.
    for symbol in range(256):
        if counts[symbol]:
            total += counts[symbol]
            saved += counts[symbol] * (lengths[symbol] + math.log2(counts[symbol])) - 8  # A frequency is longer, too.
    return saved - total * math.log2(total)


@routine
def decode(mode: int, source: Pointer, symbols: Pointer) -> int:
    """Fill `symbols`. Return the bytes read, or -1 if the source is malformed."""
    if mode == HUFFMAN:
        return huffman.decode(source, symbols)
    if mode == RANS:
        return rans.decode(source, symbols)
    if mode == RAW and len(source) >= len(symbols):
        copy(source, symbols, len(symbols))
        return len(symbols)
    if mode == BITMAPS and len(source) >= 2:
        size = 2 + bitmaps.packed_size(len(symbols), source[0])
        if size <= len(source):
            bitmaps.unpack(source + 2, source[0], source[1], symbols)
            return size
    return -1

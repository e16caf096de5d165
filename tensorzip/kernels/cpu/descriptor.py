"""Stream descriptors for parallel decoding, in a layout of our own.

They say where the parts of a planes chunk lie, so that a GPU can give each stream a thread without parsing anything.

The descriptor is a row for each plane, and int32 details for each plane that is entropy-coded:

- Huffman: for each symbol, the first decoding table entry that it owns times 16, plus its length; then where each
  stream starts.
- rANS: for each symbol, its start times 2**16, plus its frequency; then for each block, where its states are and its
  number of words.
"""

import numpy as np

from tensorzip.kernels.cpu import bitmaps, entropy, huffman, planes, prefix_code, rans, varint
from tensorzip.kernels.cpu.frequencies import read_frequencies
from tensorzip.kernels.language import Pointer, cast, kernel, routine, stack

# The columns of a row. START counts from CHUNK, as the details do. The caller sets CHUNK, OUT and WORK.
MODE, START, DETAILS, STREAMS, STREAM_SYMBOLS, SYMBOLS, BIAS, ROTATION, CHUNK, OUT, WORK, COLUMNS = range(12)
ALPHABET = 256


def most_details(count: int, width: int) -> int:
    return width * (ALPHABET + count // huffman.STREAM_SYMBOLS + 8)


@kernel
def describe(source: Pointer, count: int, width: int, rows: Pointer, details: Pointer) -> int:
    """Return the details used; or -1, unless the source is `count` words of `width` bytes, and well formed."""
    if not planes.has_sound_header(source, count * width) or source[0] != width:
        return -1
    read, used = planes.MODES_AT + width, 0
    for plane in range(width):
        row, mode = rows + plane * COLUMNS, source[planes.MODES_AT + plane]
        row[MODE], row[START], row[DETAILS], row[SYMBOLS] = mode, read, used, count
        row[BIAS], row[ROTATION] = source[1], source[2]
        if mode == entropy.RAW:
            read += count
        elif mode == entropy.BITMAPS and read < len(source):
            read += 2 + bitmaps.packed_size(count, source[read])
        elif mode == entropy.HUFFMAN:
            row[STREAMS], row[STREAM_SYMBOLS] = huffman.stream_layout(count)
            read, used = _describe_huffman(source, read, row[STREAMS], details + used), used + ALPHABET + row[STREAMS]
        elif mode == entropy.RANS:
            row[STREAMS] = -(-count // rans.BLOCK_SYMBOLS)
            read, used = _describe_rans(source, read, count, details + used), used + ALPHABET + 2 * row[STREAMS]
        else:
            return -1
        if not 0 <= read <= len(source):
            return -1
    return used if read == len(source) else -1


@routine
def _describe_huffman(source: Pointer, read: int, streams: int, details: Pointer) -> int:
    lengths, codes = stack(ALPHABET, np.uint8), stack(ALPHABET, np.int64)
    described = prefix_code.read_lengths(source + read, lengths)
    sizes, offset = cast(source + (read + described), np.uint16), read + described + 2 * streams
    if described < 0 or offset >= len(source):
        return -1
    prefix_code.assign_codes(lengths, codes)
    for symbol in range(ALPHABET):
        details[symbol] = (codes[symbol] << (prefix_code.MAX_LENGTH - lengths[symbol]) << 4) | lengths[symbol]
    for stream in range(streams):
        details[ALPHABET + stream] = offset
        offset += sizes[stream]
    return offset + 1


@routine
def _describe_rans(source: Pointer, read: int, count: int, details: Pointer) -> int:
    frequencies = stack(ALPHABET, np.int64)
    described = read_frequencies(source + read, 1 << rans.PRECISION, frequencies)
    if described < 0:
        return -1
    start, read = 0, read + described
    for symbol in range(ALPHABET):
        details[symbol] = (start << 16) | frequencies[symbol]
        start += frequencies[symbol]
    for block in range(-(-count // rans.BLOCK_SYMBOLS)):
        length = min(rans.BLOCK_SYMBOLS, count - block * rans.BLOCK_SYMBOLS)
        words, read = varint.read(source, read)
        if not 0 <= words <= length - length % rans.ROUND:
            return -1
        details[ALPHABET + 2 * block], details[ALPHABET + 2 * block + 1] = read, words
        read += 8 * rans.STATES + 4 * words + length % rans.ROUND
    return read

"""Stream descriptors for parallel decoding, in a layout of our own.

They say where the parts of a planes chunk lie, so that each stream can have a thread that parses nothing. A thread for
each chunk makes them, and checks the chunk as it goes. A descriptor is a row for each plane, and int32 details:

- Huffman: for each symbol, the first decoding table entry that it owns times 16, plus its length; then where each
  stream starts.
- rANS: for each symbol, its start times 2**16, plus its frequency; then for each block, where its states are and its
  number of words.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.entropy import rans
from tensorzip.codecs.entropy.huffman import STREAM_SYMBOLS as MOST_STREAM_SYMBOLS
from tensorzip.codecs.entropy.prefix_code import MAX_LENGTH
from tensorzip.codecs.entropy.runs import BITMAPS, HUFFMAN, RANS, RAW
from tensorzip.codecs.weights.cuda.chunks import DATA, END, FAULT, WORDS, byte_at, four_at
from tensorzip.codecs.weights.planes import MODES_AT
from tensorzip.common.dtypes import Array
from tensorzip.kernels.cuda.support import WARP, device_function, kernel

# The columns of a row. The host sets CHUNK, SYMBOLS, STREAM_SYMBOLS, DETAILS and WORK, which follow from the shape.
CHUNK, SYMBOLS, STREAM_SYMBOLS, DETAILS, WORK, STREAMS, MODE, START, COLUMNS = range(9)
ALPHABET = 256
SECTOR = 32  # The unit in which a GPU reads and writes memory.
MALFORMED = -1  # The mode of a plane that must not be read.
_LANES, _FIRST_SKIP = 6, 12
_LENGTHS = MAX_LENGTH + 1


def lay_out(first: int, words: list[int], width: int) -> tuple[Array, int, int]:
    """Rows with the host's columns, and the details and the bytes of work space that they can need."""
    rows = np.zeros((len(words) * width, COLUMNS), np.int64)
    rows[:, CHUNK], rows[:, MODE] = first + np.arange(len(rows)) // width, MALFORMED
    rows[:, SYMBOLS] = symbols = np.repeat(words, width)
    rows[:, STREAMS] = streams = -(-symbols // (_LANES * MOST_STREAM_SYMBOLS)) * _LANES  # rANS needs fewer details.
    rows[:, STREAM_SYMBOLS] = -(-symbols // (8 * streams)) * 8
    details, room = ALPHABET + streams, -(-symbols // SECTOR) * SECTOR
    rows[:, DETAILS], rows[:, WORK] = details.cumsum() - details, room.cumsum() - room
    return rows, int(details.sum()), int(room.sum())


def describe(
    gpu: Gpu, source: DeviceArray, chunks: DeviceArray, width: int, rows: DeviceArray, details: DeviceArray
) -> None:
    gpu.launch(_describe, -(-len(rows) // (width * WARP)), WARP, source, chunks, width, rows, details)


@device_function
def _varint(source: DeviceArray, at: int, end: int) -> tuple[int, int]:
    """The number and the offset after it, which is past `end` unless it is whole within three bytes."""
    number = 0
    for place in range(min(3, end - at)):
        byte = byte_at(source, at + place)
        number |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return number, at + place + 1
    return 0, end + 1


@device_function
def _describe_huffman(
    source: DeviceArray, at: int, end: int, streams: int, details: DeviceArray, codes: int, starts: DeviceArray
) -> int:
    """Return where the plane ends, which is past `end` if it is malformed."""
    for length in range(_LENGTHS):
        starts[length] = 0
    room, nibble, symbol = 1 << MAX_LENGTH, 2 * at, 0
    while room > 0 and symbol < ALPHABET and nibble < 2 * end:
        length, nibble = (byte_at(source, nibble >> 1) >> (4 * (nibble & 1))) & 15, nibble + 1
        if length >= _FIRST_SKIP:
            symbol += 2 << (2 * (length - _FIRST_SKIP))
        else:
            entries = (1 << (MAX_LENGTH - length)) if length else 0
            details[codes + symbol], symbol, room = length, symbol + 1, room - entries
            starts[length] += entries
    sizes = (nibble + 1) >> 1
    at = sizes + 2 * streams
    if room or at >= end:
        return end + 1
    for length in range(MAX_LENGTH, 0, -1):
        starts[length], room = room, room + starts[length]
    for symbol in range(ALPHABET):
        length = np.int64(details[codes + symbol])
        if length:
            details[codes + symbol] = (starts[length] << 4) | length
            starts[length] += 1 << (MAX_LENGTH - length)
    for stream in range(streams):
        details[codes + ALPHABET + stream] = at
        at += four_at(source, sizes + 2 * stream) & 0xFFFF
    return at + 1


@device_function
def _describe_rans(source: DeviceArray, at: int, end: int, count: int, details: DeviceArray, codes: int) -> int:
    start = symbol = 0
    while start < 1 << rans.PRECISION:
        frequency, at = _varint(source, at, end)
        if at >= end or symbol >= ALPHABET or start + frequency > 1 << rans.PRECISION:
            return end + 1
        details[codes + symbol] = (start << 16) | frequency
        symbol, start = symbol + 1, start + frequency
        if frequency == 0:
            symbol, at = symbol + byte_at(source, at), at + 1
    for block in range((count + rans.BLOCK_SYMBOLS - 1) // rans.BLOCK_SYMBOLS):
        length = min(rans.BLOCK_SYMBOLS, count - block * rans.BLOCK_SYMBOLS)
        words, at = _varint(source, at, end)
        if at > end or words > length - length % rans.ROUND:
            return end + 1
        details[codes + ALPHABET + 2 * block], details[codes + ALPHABET + 2 * block + 1] = at, words
        at += 8 * rans.STATES + 4 * words + length % rans.ROUND
    return at


@kernel
def _describe(source: DeviceArray, chunks: DeviceArray, width: int, rows: DeviceArray, details: DeviceArray) -> None:
    starts = cuda.local.array(_LENGTHS, np.int64)
    top = cuda.grid(1) * width
    if top >= len(rows):
        return
    chunk = rows[top, CHUNK]
    header, end, count = chunks[chunk, DATA], chunks[chunk, END], chunks[chunk, WORDS]
    at, bias, rotation = header + MODES_AT + width, byte_at(source, header + 1), byte_at(source, header + 2)
    if byte_at(source, header) != width or rotation > 7 or (width == 1 and bias + rotation > 0):
        at = end + 1
    for plane in range(top, top + width):
        if at >= end:
            at = end + 1
            break
        mode, codes = byte_at(source, header + MODES_AT + plane - top), rows[plane, DETAILS]
        rows[plane, START] = at
        for symbol in range(ALPHABET if mode >= HUFFMAN else 0):
            details[codes + symbol] = 0
        if mode == RAW:
            at += count
        elif mode == BITMAPS:
            at += 2 + np.int64(cuda.popc(byte_at(source, at))) * ((count + 7) >> 3)
        elif mode == HUFFMAN:
            at = _describe_huffman(source, at, end, rows[plane, STREAMS], details, codes, starts)
        elif mode == RANS:
            at = _describe_rans(source, at, end, count, details, codes)
        else:
            at = end + 1
    if at != end:
        chunks[chunk, FAULT] = 1
        return
    for plane in range(width):
        rows[top + plane, MODE] = byte_at(source, header + MODES_AT + plane)

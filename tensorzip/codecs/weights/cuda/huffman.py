"""Huffman decoding (Huffman, 1952) with a thread for each stream. The threads of a block share one plane's table."""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.entropy.prefix_code import MAX_LENGTH
from tensorzip.codecs.entropy.runs import HUFFMAN
from tensorzip.codecs.weights.cuda.descriptor import ALPHABET, DETAILS, MODE, STREAM_SYMBOLS, STREAMS, SYMBOLS, WORK
from tensorzip.kernels.cuda.support import kernel, whole_warps

_MAX_THREADS = 288  # The streams of a 1 MiB plane, in whole warps.
_TABLE_ENTRIES = 1 << MAX_LENGTH
_QUADS = 8  # Of four symbols, that a thread decodes between barriers: one sector of memory.
_PITCH = _QUADS + 1  # So that a warp's rows lie on different memory banks.
_TILE = _MAX_THREADS * _PITCH


def decode(
    gpu: Gpu, source: DeviceArray, rows: DeviceArray, streams: int, details: DeviceArray, work: DeviceArray
) -> None:
    """No plane has more than `streams`."""
    threads = whole_warps(min(streams, _MAX_THREADS))
    gpu.launch(_decode, (-(-streams // threads), len(rows)), threads, source, rows, details, work)


@kernel
def _decode(source: DeviceArray, rows: DeviceArray, details: DeviceArray, work: DeviceArray) -> None:
    """Streams lie far apart, so their symbols are gathered in a tile, from which neighbouring threads write sectors."""
    table = cuda.shared.array(_TABLE_ENTRIES, np.uint16)
    tile = cuda.shared.array(_TILE, np.uint32)
    plane, thread, threads = cuda.blockIdx.y, cuda.threadIdx.x, cuda.blockDim.x
    codes, first_stream = rows[plane, DETAILS], cuda.blockIdx.x * threads
    if rows[plane, MODE] != HUFFMAN or first_stream >= rows[plane, STREAMS]:
        return
    for symbol in range(ALPHABET):
        entry, length = np.int64(details[codes + symbol]) >> 4, np.int64(details[codes + symbol]) & 15
        for i in range(thread, _TABLE_ENTRIES >> length if length else 0, threads):
            table[entry + i] = (length << 8) | symbol
    cuda.syncthreads()

    stream = min(first_stream + thread, rows[plane, STREAMS] - 1)  # A spare thread repeats the last, to no effect.
    start, last_word = np.int64(details[codes + ALPHABET + stream]), len(source) - 1
    at, bits, held = start >> 2, 0, -8 * (start & 3)  # The low `held` bits are still to be read.
    stream_quads, plane_quads, target = (
        rows[plane, STREAM_SYMBOLS] >> 2,
        (rows[plane, SYMBOLS] + 3) >> 2,
        rows[plane, WORK] >> 2,
    )
    for done in range(0, stream_quads, _QUADS):
        for quad in range(_QUADS):
            symbols = 0
            for place in range(4):
                while place % 2 == 0 and held < 2 * MAX_LENGTH:
                    word = np.int64(source[min(at, last_word)])
                    word = ((word & 0xFF) << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24)
                    at, bits, held = at + 1, (bits << 32) | word, held + 32
                entry = np.int64(table[(bits >> (held - MAX_LENGTH)) & (_TABLE_ENTRIES - 1)])
                symbols, held = symbols | ((entry & 0xFF) << (8 * place)), held - (entry >> 8)
            tile[thread * _PITCH + quad] = symbols
        cuda.syncthreads()
        for i in range(thread, threads * _QUADS, threads):
            owner, quad = i // _QUADS, i % _QUADS
            place = (first_stream + owner) * stream_quads + done + quad
            if done + quad < stream_quads and place < plane_quads:
                work[target + place] = tile[owner * _PITCH + quad]
        cuda.syncthreads()

"""Byte-plane decoding; see `cpu.planes` for the method's source.

Any number of chunks take three launches: Huffman, rANS, and merging the planes into words.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.kernels.cpu.descriptor import BIAS, CHUNK, MODE, OUT, ROTATION, START, SYMBOLS, WORK
from tensorzip.kernels.cpu.entropy import BITMAPS, HUFFMAN, RANS, RAW
from tensorzip.kernels.cuda import huffman, rans

SECTOR = 32  # The unit in which a GPU reads and writes memory.
_BLOCK = 256
_RUN = 8  # Words for each thread.


def decode(gpu: Gpu, source: DeviceArray, rows: Array, details: Array, out: DeviceArray, faults: DeviceArray) -> None:
    """`rows` and `details` are the chunks' descriptors, end to end. `faults[0]` is set if the source is malformed."""
    modes, width = rows[:, MODE], out.dtype.itemsize
    room = np.where(modes >= HUFFMAN, -(-rows[:, SYMBOLS] // SECTOR) * SECTOR, 0)  # The others are read where they lie.
    rows[:, WORK] = room.cumsum() - room
    work, on_gpu = gpu.empty(int(room.sum()) + SECTOR, np.uint8), gpu.upload(details) if len(details) else None
    if HUFFMAN in modes:
        huffman.decode(gpu, source, rows[modes == HUFFMAN], on_gpu, work)
    if RANS in modes:
        rans.decode(gpu, source, rows[modes == RANS], on_gpu, work, faults)
    blocks = -(-int(rows[:, SYMBOLS].max()) // (_BLOCK * _RUN))
    gpu.launch(_merge, (blocks, len(rows) // width), _BLOCK, source, work, gpu.upload(rows), width, out)


@cuda.jit
def _merge(source: DeviceArray, work: DeviceArray, rows: DeviceArray, width: int, out: DeviceArray) -> None:
    words = cuda.local.array(_RUN, np.int64)
    top, first = cuda.blockIdx.y * width, np.int64(cuda.blockIdx.x) * (_BLOCK * _RUN) + cuda.threadIdx.x
    count = rows[top, SYMBOLS]
    if first >= count:
        return
    for step in range(_RUN):
        words[step] = 0
    for plane in range(width):
        mode, start = rows[top + plane, MODE], rows[top + plane, CHUNK] + rows[top + plane, START]
        decoded = rows[top + plane, WORK]
        for step in range(_RUN):
            i = min(first + step * _BLOCK, count - 1)
            if mode == RAW:
                symbol = np.int64(source[start + i])
            elif mode == BITMAPS:
                varying, symbol, at = np.int64(source[start]), np.int64(source[start + 1]), start + 2 + (i >> 3)
                while varying:
                    symbol |= varying & -varying if (np.int64(source[at]) >> (i & 7)) & 1 else 0
                    varying, at = varying & (varying - 1), at + ((count + 7) >> 3)
            else:
                symbol = np.int64(work[decoded + i])
            words[step] |= symbol << (8 * plane)

    right, left = np.uint64(rows[top, ROTATION]), np.uint64(-rows[top, ROTATION] & (8 * width - 1))
    added, target = rows[top, BIAS] << (8 * width - 8), rows[top, OUT] + first
    for step in range(_RUN):
        if first + step * _BLOCK < count:
            word = np.uint64(words[step])
            out[target + step * _BLOCK] = np.int64((word >> right) | (word << left)) - added

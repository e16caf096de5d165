"""Byte-plane decoding; see `weights.planes` for the method's source.

Any number of chunks take four launches: describing them, Huffman, rANS, and merging the planes into words.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.entropy.runs import BITMAPS, RAW
from tensorzip.codecs.weights.cuda import descriptor, huffman, rans
from tensorzip.codecs.weights.cuda.chunks import DATA, OUT, byte_at
from tensorzip.codecs.weights.cuda.descriptor import CHUNK, MALFORMED, MODE, START, STREAMS, SYMBOLS, WORK
from tensorzip.kernels.cuda.support import kernel, whole_warps

_BLOCK = 256
_RUN = 8  # Words for each thread.


def decode(gpu: Gpu, source: DeviceArray, chunks: DeviceArray, first: int, words: list[int], out: DeviceArray) -> None:
    """The chunks from row `first` on, which have these numbers of words."""
    width, most = out.dtype.itemsize, max(words)
    layout, most_details, work_bytes = descriptor.lay_out(first, words, width)
    rows, details, work = gpu.upload(layout), gpu.empty(most_details, np.int32), gpu.empty(work_bytes // 4, np.uint32)
    descriptor.describe(gpu, source, chunks, width, rows, details)
    huffman.decode(gpu, source, rows, int(layout[:, STREAMS].max()), details, work)
    rans.decode(gpu, source, chunks, rows, most, details, work)
    threads = whole_warps(min(-(-most // _RUN), _BLOCK))
    gpu.launch(_merge, (-(-most // (threads * _RUN)), len(words)), threads, source, chunks, work, rows, width, out)


@kernel
def _merge(
    source: DeviceArray, chunks: DeviceArray, work: DeviceArray, rows: DeviceArray, width: int, out: DeviceArray
) -> None:
    threads = cuda.blockDim.x
    words = cuda.local.array(_RUN, np.int64)
    top, first = cuda.blockIdx.y * width, np.int64(cuda.blockIdx.x) * (threads * _RUN) + cuda.threadIdx.x
    count = rows[top, SYMBOLS]
    if first >= count or rows[top, MODE] == MALFORMED:
        return
    for step in range(_RUN):
        words[step] = 0
    for plane in range(width):
        mode, start = rows[top + plane, MODE], rows[top + plane, START]
        decoded = rows[top + plane, WORK]
        for step in range(_RUN):
            i = min(first + step * threads, count - 1)
            if mode == RAW:
                symbol = byte_at(source, start + i)
            elif mode == BITMAPS:
                varying, symbol, at = byte_at(source, start), byte_at(source, start + 1), start + 2 + (i >> 3)
                while varying:
                    symbol |= varying & -varying if (byte_at(source, at) >> (i & 7)) & 1 else 0
                    varying, at = varying & (varying - 1), at + ((count + 7) >> 3)
            else:
                symbol = byte_at(work, decoded + i)
            words[step] |= symbol << (8 * plane)

    header, target = chunks[rows[top, CHUNK], DATA], chunks[rows[top, CHUNK], OUT] + first
    added, rotation = byte_at(source, header + 1) << (8 * width - 8), byte_at(source, header + 2)
    right, left = np.uint64(rotation), np.uint64(-rotation & (8 * width - 1))
    for step in range(_RUN):
        if first + step * threads < count:
            word = np.uint64(words[step])
            out[target + step * threads] = np.int64((word >> right) | (word << left)) - added

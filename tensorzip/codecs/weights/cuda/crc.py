"""CRC-32 (ISO 3309) in parallel. It is linear, so each thread sums some words and then moves its sum to the end.

Moving a sum past n bytes is multiplying it by x**(8 * n), as in zlib's `crc32_combine`.
"""

import numpy as np
from numba import cuda
from zlib_ng.zlib_ng import crc32_combine

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.weights.cuda.chunks import CHECKSUM, END, SEED, START, four_at
from tensorzip.kernels.cuda.support import WARP, device_function, kernel, whole_warps

_POLYNOMIAL, _ONE, _ALL = 0xEDB8_8320, 0x8000_0000, 0xFFFF_FFFF
_BLOCK = 256
_SLAB = 4096  # Words for each warp, whose threads take them in turns.
_BITS = 9  # Of each of the three digits of a distance, which is enough for a stage.
_DIGITS = 1 << _BITS

# Each byte of a sum, moved to the thread's next word; and the factor for each digit of a distance.
_STEPS = np.array([crc32_combine(byte << (8 * place), 0, 4 * WARP) for place in range(4) for byte in range(256)], "u4")
_POWERS = np.array([crc32_combine(_ONE, 0, n << (_BITS * place)) for place in range(3) for n in range(_DIGITS)], "u4")


def check(gpu: Gpu, source: DeviceArray, chunks: DeviceArray, count: int, longest: int) -> None:
    """Set CHECKSUM to the wrong bits of the CRC, for `count` chunks of up to `longest` bytes."""
    wanted = -(-(longest // 4 + 2) // _SLAB) * WARP
    threads = whole_warps(min(wanted, _BLOCK))
    gpu.launch(_check, (-(-wanted // threads), count), threads, source, chunks)


@device_function
def _moved(total: int, nbytes: int, powers: DeviceArray) -> int:
    for place in range(3):
        factor, product = np.int64(powers[place * _DIGITS + ((nbytes >> (_BITS * place)) & (_DIGITS - 1))]), 0
        for bit in range(31, -1, -1):
            product ^= total & -((factor >> bit) & 1)
            total = (total >> 1) ^ (_POLYNOMIAL & -(total & 1))
        total = product
    return total


@kernel
def _check(source: DeviceArray, chunks: DeviceArray) -> None:
    steps = cuda.shared.array(1024, np.uint32)
    chunk, thread = cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    start, end = chunks[chunk, START], chunks[chunk, END]
    lowest, highest = start >> 2, (end - 1) >> 2
    if lowest + (thread - cuda.threadIdx.x) // WARP * _SLAB > highest:
        return
    for i in range(cuda.threadIdx.x, 1024, cuda.blockDim.x):
        steps[i] = _STEPS[i]
    cuda.syncthreads()

    slab, total, last = lowest + thread // WARP * _SLAB, 0, 0
    for i in range(slab + thread % WARP, min(slab + _SLAB, highest + 1), WARP):
        word = np.int64(source[i])
        if i == lowest:
            word &= _ALL << (8 * (start & 3))
        if i == highest:
            word &= _ALL >> (8 * (-end & 3))
        for place in range(4):
            word ^= np.int64(steps[256 * place + ((total >> (8 * place)) & 0xFF)])
        total, last = word, i
    if total:
        total = _moved(total, end - 4 * last, _POWERS)
    if thread == 0:
        total ^= _moved(chunks[chunk, SEED] ^ _ALL, end - start, _POWERS) ^ four_at(source, end) ^ _ALL
    cuda.atomic.xor(chunks, (chunk, CHECKSUM), total)

"""rANS decoding (Duda, 2013) with a thread for each block of symbols. A warp builds each plane's table."""

import numpy as np
from numba import cuda, njit

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.kernels.cpu.descriptor import ALPHABET, CHUNK, DETAILS, STREAMS, SYMBOLS, WORK
from tensorzip.kernels.cpu.rans import BLOCK_SYMBOLS, LOWEST_STATE, PRECISION, ROUND, STATES

_THREADS = 32
_TOTAL = 1 << PRECISION


def decode(
    gpu: Gpu, source: DeviceArray, rows: Array, details: DeviceArray, work: DeviceArray, faults: DeviceArray
) -> None:
    blocks = -(-int(rows[:, STREAMS].max()) // _THREADS), len(rows)
    gpu.launch(_decode, blocks, _THREADS, source, gpu.upload(rows), details, work.view(np.int64), faults)


@cuda.jit
def _decode(
    source: DeviceArray, rows: DeviceArray, details: DeviceArray, work: DeviceArray, faults: DeviceArray
) -> None:
    owners = cuda.shared.array(_TOTAL, np.uint8)
    ranges = cuda.shared.array(ALPHABET, np.int32)
    states = cuda.local.array(STATES, np.int64)
    plane, thread = cuda.blockIdx.y, cuda.threadIdx.x
    for symbol in range(ALPHABET):
        entry = np.int64(details[rows[plane, DETAILS] + symbol])
        if thread == 0:
            ranges[symbol] = entry
        for slot in range(thread, entry & 0xFFFF, _THREADS):
            owners[(entry >> 16) + slot] = symbol
    cuda.syncthreads()

    block = cuda.blockIdx.x * _THREADS + thread
    if block >= rows[plane, STREAMS]:
        return
    about, first = rows[plane, DETAILS] + ALPHABET + 2 * block, block * BLOCK_SYMBOLS
    at, length = rows[plane, CHUNK] + details[about], min(BLOCK_SYMBOLS, rows[plane, SYMBOLS] - first)
    end, target = at + 8 * STATES + 4 * np.int64(details[about + 1]), (rows[plane, WORK] + first) // ROUND
    for turn in range(STATES):
        states[turn], at = 0, at + 8
        for byte in range(8):
            states[turn] |= np.int64(source[at - 8 + byte]) << (8 * byte)
    for done in range(length // ROUND):
        symbols = 0
        for turn in range(STATES):
            state = states[turn]
            for place in range(2 * turn, 2 * turn + 2):
                symbol = np.int64(owners[state & (_TOTAL - 1)])
                state, symbols = _pop(state, ranges[symbol]), symbols | (symbol << (8 * place))
            if state < LOWEST_STATE:
                state, at = state << 32, at + 4
                for byte in range(4 if at <= end else 0):
                    state |= np.int64(source[at - 4 + byte]) << (8 * byte)
            states[turn] = state
        work[target + done] = symbols
    if length % ROUND:
        symbols = 0
        for byte in range(length % ROUND):
            symbols |= np.int64(source[end + byte]) << (8 * byte)
        work[target + length // ROUND] = symbols
    if at != end:
        faults[0] = 1


@njit(inline="always")
def _pop(state: int, entry: int) -> int:
    return (
        (entry & 0xFFFF) * ((state >> PRECISION) & ((1 << (64 - PRECISION)) - 1))
        + (state & (_TOTAL - 1))
        - (entry >> 16)
    )

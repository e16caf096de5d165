"""rANS decoding (Duda, 2013) with a thread for each block of symbols. A warp builds each plane's table."""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.entropy.rans import BLOCK_SYMBOLS, LOWEST_STATE, PRECISION, ROUND, STATES
from tensorzip.codecs.entropy.runs import RANS
from tensorzip.codecs.weights.cuda.chunks import FAULT, four_at
from tensorzip.codecs.weights.cuda.descriptor import ALPHABET, CHUNK, DETAILS, MODE, SYMBOLS, WORK
from tensorzip.kernels.cuda.support import WARP, arithmetic, kernel

_TOTAL = 1 << PRECISION


def decode(
    gpu: Gpu,
    source: DeviceArray,
    chunks: DeviceArray,
    rows: DeviceArray,
    most: int,
    details: DeviceArray,
    work: DeviceArray,
) -> None:
    """No plane has more than `most` symbols."""
    gpu.launch(_decode, (-(-most // (BLOCK_SYMBOLS * WARP)), len(rows)), WARP, source, chunks, rows, details, work)


@kernel
def _decode(
    source: DeviceArray, chunks: DeviceArray, rows: DeviceArray, details: DeviceArray, work: DeviceArray
) -> None:
    owners = cuda.shared.array(_TOTAL, np.uint8)
    ranges = cuda.shared.array(ALPHABET, np.int32)
    states = cuda.local.array(STATES, np.int64)
    plane, thread = cuda.blockIdx.y, cuda.threadIdx.x
    if rows[plane, MODE] != RANS:
        return
    for symbol in range(ALPHABET):
        entry = np.int64(details[rows[plane, DETAILS] + symbol])
        if thread == 0:
            ranges[symbol] = entry
        for slot in range(thread, entry & 0xFFFF, WARP):
            owners[(entry >> 16) + slot] = symbol
    cuda.syncthreads()

    block = cuda.blockIdx.x * WARP + thread
    if block * BLOCK_SYMBOLS >= rows[plane, SYMBOLS]:
        return
    about, first = rows[plane, DETAILS] + ALPHABET + 2 * block, block * BLOCK_SYMBOLS
    at, length = np.int64(details[about]), min(BLOCK_SYMBOLS, rows[plane, SYMBOLS] - first)
    end, target = at + 8 * STATES + 4 * np.int64(details[about + 1]), (rows[plane, WORK] + first) >> 2
    for turn in range(STATES):
        states[turn], at = four_at(source, at) | (four_at(source, at + 4) << 32), at + 8
    for done in range(length // ROUND):
        symbols = 0
        for turn in range(STATES):
            state = states[turn]
            for place in range(2 * turn, 2 * turn + 2):
                symbol = np.int64(owners[state & (_TOTAL - 1)])
                state, symbols = _pop(state, ranges[symbol]), symbols | (symbol << (8 * place))
            if state < LOWEST_STATE:
                state, at = (state << 32) | (four_at(source, at) if at < end else 0), at + 4
            states[turn] = state
        work[target + 2 * done], work[target + 2 * done + 1] = symbols & 0xFFFF_FFFF, (symbols >> 32) & 0xFFFF_FFFF
    for byte in range(0, length % ROUND, 4):
        work[target + 2 * (length // ROUND) + (byte >> 2)] = four_at(source, end + byte)
    if at != end:
        chunks[rows[plane, CHUNK], FAULT] = 1


@arithmetic
def _pop(state: int, entry: int) -> int:
    return (
        (entry & 0xFFFF) * ((state >> PRECISION) & ((1 << (64 - PRECISION)) - 1))
        + (state & (_TOTAL - 1))
        - (entry >> 16)
    )

"""Decoding the exponents codec; see `weights.exponents` for the method's source.

A block of threads takes each block of words. Prefix sums of the late classes and of the unary numbers' ones pair the
two up, so that no thread waits for another's symbols.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.weights.cuda.chunks import DATA, END, FAULT, OUT, WORDS, byte_at, four_at
from tensorzip.codecs.weights.exponent_code import (
    CLASS_BITS,
    EXPONENTS_AT,
    HEADER_BYTES,
    LOW_BITS,
    MAX_LOW_BITMAPS,
    RANKS,
    SHORT,
)
from tensorzip.codecs.weights.exponents import BLOCK, GROUP, PATCH_BYTES
from tensorzip.kernels.cuda.support import WARP, device_function, kernel

_WARPS = 8
_THREADS = 32 * _WARPS
_TEAM = 16  # Threads whose counts are summed together, as the first level of a prefix sum.
_SUMS = _THREADS // _TEAM + 2  # Each team's, then the bytes of the blocks before this one, and those of all.
_QUADS = BLOCK // 4 + BLOCK // 32  # A spare word after each eight keeps a warp on different memory banks.
_PLACES = BLOCK + 1
_EACH_BYTE = 0x0101_0101


def decode(gpu: Gpu, source: DeviceArray, chunks: DeviceArray, first: int, words: list[int], out: DeviceArray) -> None:
    """The chunks from row `first` on, which have these numbers of words."""
    gpu.launch(
        _decode, (-(-max(words) // BLOCK), len(words)), _WARPS * WARP, source, chunks, first, out.dtype.itemsize, out
    )


@device_function
def _is_sound_header(class_bits: int, short: int, low_bits: int, width: int) -> bool:
    has_sound_lows = low_bits == 8 * width - 16 or (width == 4 and low_bits <= MAX_LOW_BITMAPS)
    return 2 <= class_bits <= 3 and 1 <= (1 << class_bits) - short <= 2 and has_sound_lows


@device_function
def _classes_of(source: DeviceArray, classes: int, count: int, class_bits: int, quad: int) -> int:
    """Of four words, a byte each."""
    row, column = quad >> 3, 4 * (quad & 7)
    found = (four_at(source, classes + 32 * (row >> 2) + column) >> (2 * (row & 3))) & (3 * _EACH_BYTE)
    if class_bits == 3:
        thirds = four_at(source, classes + (count >> 2) + 32 * (row >> 3) + column)
        found |= ((thirds >> (row & 7)) & _EACH_BYTE) << 2
    return found


@device_function
def _low_half(source: DeviceArray, lows: int, count: int, low_bits: int, i: int) -> int:
    if low_bits == 16:
        return four_at(source, lows + 2 * i) & 0xFFFF
    half = 0
    for bit in range(low_bits):
        half |= ((byte_at(source, lows + bit * (count >> 3) + (i >> 3)) >> (i & 7)) & 1) << (15 - bit)
    return half


@kernel
def _decode(source: DeviceArray, chunks: DeviceArray, first: int, width: int, out: DeviceArray) -> None:
    quads = cuda.shared.array(_QUADS, np.uint32)  # Classes, and then exponents.
    places = cuda.shared.array(_PLACES, np.uint8)  # Of the unary numbers' ones. They wrap, as on the CPU.
    counts = cuda.shared.array(_THREADS, np.int64)  # Late classes, plus ones times 2**32.
    sums = cuda.shared.array(_SUMS, np.int64)
    table = cuda.shared.array(RANKS, np.uint8)
    chunk, block, thread, threads = first + cuda.blockIdx.y, cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    header, end, words, target = chunks[chunk, DATA], chunks[chunk, END], chunks[chunk, WORDS], chunks[chunk, OUT]
    whole = words // GROUP * GROUP
    blocks, count = (whole + BLOCK - 1) // BLOCK, min(BLOCK, whole - block * BLOCK)
    if block > 0 and count <= 0:
        return
    sizes = header + HEADER_BYTES
    if sizes + 4 * blocks > end:
        chunks[chunk, FAULT] = 1
        return
    class_bits, short = byte_at(source, header + CLASS_BITS), byte_at(source, header + SHORT)
    low_bits = byte_at(source, header + LOW_BITS)
    for i in range(thread, _SUMS, threads):
        sums[i] = 0
    for rank in range(thread, RANKS, threads):
        table[rank] = byte_at(source, header + EXPONENTS_AT + rank)
    cuda.syncthreads()

    for other in range(thread, blocks, threads):
        both = four_at(source, sizes + 4 * other)
        size = (both & 0xFFFF) + PATCH_BYTES * (both >> 16)
        cuda.atomic.add(sums, _SUMS - 2, size if other < block else 0)
        cuda.atomic.add(sums, _SUMS - 1, size)
    cuda.syncthreads()
    fixed_bits = 8 + class_bits + low_bits
    tail = sizes + 4 * blocks + (whole >> 3) * fixed_bits + sums[_SUMS - 1]
    if not _is_sound_header(class_bits, short, low_bits, width) or tail + width * (words - whole) != end:
        chunks[chunk, FAULT] = 1
        return
    for i in range(thread, words - whole if block == 0 else 0, threads):
        out[target + whole + i] = four_at(source, tail + width * i) & ((1 << (8 * width)) - 1)
    if count <= 0:
        return

    highs = sizes + 4 * blocks + block * (BLOCK >> 3) * fixed_bits + sums[_SUMS - 2]
    both, unary = four_at(source, sizes + 4 * block), highs + (count >> 3) * fixed_bits
    unary_bytes, share = both & 0xFFFF, ((count >> 2) + threads - 1) // threads
    own_quads = range(thread * share, min((thread + 1) * share, count >> 2))
    share, counted = (unary_bytes + threads - 1) // threads, 0
    own_bytes = range(thread * share, min((thread + 1) * share, unary_bytes))
    for quad in own_quads:
        found = _classes_of(source, highs + count, count, class_bits, quad)
        quads[quad + (quad >> 3)] = found
        counted += np.int64(cuda.popc((found + (8 - short) * _EACH_BYTE) & (8 * _EACH_BYTE)))
    for i in own_bytes:
        counted += np.int64(cuda.popc(byte_at(source, unary + i))) << 32
    counts[thread] = counted
    cuda.atomic.add(sums, thread // _TEAM, counted)
    cuda.syncthreads()

    before = total = 0
    for team in range(_SUMS - 2):
        before, total = before + (sums[team] if team < thread // _TEAM else 0), total + sums[team]
    for other in range(thread // _TEAM * _TEAM, thread):
        before += counts[other]
    if total >> 32 != total & 0xFFFF_FFFF:
        chunks[chunk, FAULT] = 1
        return
    late, ones = before & 0xFFFF_FFFF, before >> 32
    if thread == 0:
        places[0] = 0xFF
    for i in own_bytes:
        byte = byte_at(source, unary + i)
        while byte:
            ones += 1
            places[ones] = (8 * i + np.int64(cuda.popc((byte & -byte) - 1))) & 0xFF
            byte &= byte - 1
    cuda.syncthreads()

    for quad in own_quads:
        found, exponents = np.int64(quads[quad + (quad >> 3)]), 0
        for place in range(4):
            rank = (found >> (8 * place)) & 0xFF
            if rank >= short:
                zeros = (np.int64(places[late + 1]) - np.int64(places[late]) - 1) & 127
                rank, late = min(rank + zeros * ((1 << class_bits) - short), RANKS - 1), late + 1
            exponents |= np.int64(table[rank]) << (8 * place)
        quads[quad + (quad >> 3)] = exponents
    cuda.syncthreads()

    target, lows, shift = target + block * BLOCK, highs + (count >> 3) * (8 + class_bits), 8 * width - 16
    for i in range(thread, count, threads):
        exponent = (np.int64(quads[(i >> 2) + (i >> 5)]) >> (8 * (i & 3))) & 0xFF
        top = ((byte_at(source, highs + i) * 0x101) & 0x807F) | (exponent << 7)
        out[target + i] = (top << shift) | _low_half(source, lows, count, low_bits, i)
    cuda.syncthreads()

    for patch in range(thread, both >> 16, threads):
        at = unary + unary_bytes + PATCH_BYTES * patch
        i, exponent = four_at(source, at) & 0xFFFF, byte_at(source, at + 2)
        if i >= count or (patch > 0 and i <= four_at(source, at - PATCH_BYTES) & 0xFFFF):  # Two threads would race.
            chunks[chunk, FAULT] = 1
        else:
            out[target + i] = (np.int64(out[target + i]) & ~(0xFF << (shift + 7))) | (exponent << (shift + 7))

"""The planes codec: rotate each word, cut the words into byte planes, and store each plane in the way that suits it."""

import numpy as np

from tensorzip.kernels.cpu import huffman
from tensorzip.kernels.cpu.histogram import sampled_entropy
from tensorzip.kernels.support.bits import count_ones
from tensorzip.kernels.support.jit import Constant, inline, kernel, routine
from tensorzip.kernels.support.pointer import Pointer, cast, copy, fill, itemsize, stack
from tensorzip.kernels.support.vector import bits_to_mask, convert, load, mask_to_bits, splat, store, where

_LANES = 32
_SAMPLES = 2048
_HUFFMAN_MUST_SAVE = 0.025  # Less than this does not repay the time to decode.
_HUFFMAN_MARK = 0xFF  # As both bytes of a plane's header, this cannot be a mask and the bits outside it.


@kernel
def encode(data: Pointer, width: int, rotation: int, out: Pointer, work: Pointer) -> int:
    """Encode words of `width` bytes and return the size.

    `out` needs len(data) + 32 bytes, and `work` one byte for each word and 32 more.
    """
    count = len(data) // width
    out[0], out[1] = width, rotation
    written = 2 + 2 * width
    # Planes are split straight into the result. The low ones mostly stay as they are, and then never move.
    planes = out + written
    if width == 1:
        _split(data, rotation, planes)
    elif width == 2:
        _split(cast(data, np.uint16), rotation, planes)
    elif width == 4:
        _split(cast(data, np.uint32), rotation, planes)
    else:
        _split(cast(data, np.uint64), rotation, planes)

    for index in range(width):
        plane, header = planes[index * count : (index + 1) * count], out + (2 + 2 * index)
        varying = _varying_bits(plane)
        header[0], header[1] = varying, plane[0] & ~varying
        size = _plain_size(count, varying)
        limit, coded = int(size * (1 - _HUFFMAN_MUST_SAVE)), -1
        if count_ones(varying) > 1 and sampled_entropy(plane, _SAMPLES) * count < 8 * limit:
            coded = huffman.encode(plane, work, limit)
        if coded >= 0:
            header[0] = header[1] = _HUFFMAN_MARK
            size = coded
            copy(work, out + written, size)
        elif varying != 0xFF:
            _pack_bits(plane, varying, work)
            copy(work, out + written, size)
        elif written != 2 + 2 * width + index * count:
            copy(plane, out + written, size)
        written += size
    return written


@kernel
def decode(source: Pointer, out: Pointer, work: Pointer) -> bool:
    """Fill `out`, or return False if the source is malformed. `work` needs len(out) bytes."""
    if len(source) < 2:
        return False
    width, rotation = source[0], source[1]
    read = 2 + 2 * width
    if count_ones(width) != 1 or width > 8 or len(out) % width or rotation >= 8 * width or read > len(source):
        return False
    count = len(out) // width

    # Plain planes are read where they lie. Each plane is found by its offset in `source`, or by -1 if it is in `work`.
    offsets = stack(8, np.int64)
    for index in range(width):
        varying, fixed = source[2 + 2 * index], source[3 + 2 * index]
        plane, size = work[index * count : (index + 1) * count], _plain_size(count, varying)
        offsets[index] = -1
        if varying == _HUFFMAN_MARK and fixed == _HUFFMAN_MARK:
            size = huffman.decode(source + read, plane)
        elif varying & fixed or read + size > len(source):
            size = -1
        elif varying == 0xFF:
            offsets[index] = read
        else:
            _unpack_bits(source + read, varying, fixed, plane)
        if size < 0:
            return False
        read += size

    if width == 1:
        _merge(source, work, offsets, rotation, out)
    elif width == 2:
        _merge(source, work, offsets, rotation, cast(out, np.uint16))
    elif width == 4:
        _merge(source, work, offsets, rotation, cast(out, np.uint32))
    else:
        _merge(source, work, offsets, rotation, cast(out, np.uint64))
    return read == len(source)


@routine
def _split(words: Pointer, rotation: int, planes: Pointer) -> None:
    count, bits = len(words), 8 * itemsize(words)
    whole = count // _LANES * _LANES
    for i in range(0, whole, _LANES):
        vector = load(words + i, _LANES)
        rotated = vector << rotation | vector >> (-rotation & bits - 1)
        for index in range(itemsize(words)):
            store(planes + (index * count + i), rotated >> 8 * index)
    for i in range(whole, count):
        word = load(words + i, 1)
        turned = word << rotation | word >> (-rotation & bits - 1)
        for index in range(itemsize(words)):
            store(planes + (index * count + i), turned >> 8 * index)


@routine
def _merge(source: Pointer, work: Pointer, offsets: Pointer, rotation: int, words: Pointer) -> None:
    whole = len(words) // _LANES * _LANES
    for i in range(0, whole, _LANES):
        _merge_lanes(source, work, offsets, rotation, words, i, _LANES)
    for i in range(whole, len(words)):
        _merge_lanes(source, work, offsets, rotation, words, i, 1)


@inline
def _merge_lanes(
    source: Pointer, work: Pointer, offsets: Pointer, rotation: int, words: Pointer, i: int, lanes: Constant
) -> None:
    rotated = splat(0, words, lanes)
    for index in range(itemsize(words)):
        plane = work + index * len(words) if offsets[index] < 0 else source + offsets[index]
        rotated |= convert(load(plane + i, lanes), words) << 8 * index
    store(words + i, rotated >> rotation | rotated << (-rotation & 8 * itemsize(words) - 1))


@inline
def _varying_bits(plane: Pointer) -> int:
    varying = 0
    for start in range(0, len(plane), 256):
        for i in range(start, min(start + 256, len(plane))):
            varying |= plane[i] ^ plane[0]
        if varying == 0xFF:
            break
    return varying


@inline
def _plain_size(count: int, varying: int) -> int:
    return count if varying == 0xFF else count_ones(varying) * ((count + 7) // 8)


@routine
def _pack_bits(plane: Pointer, varying: int, out: Pointer) -> None:
    """Write a bitmap for each varying bit."""
    whole, size = len(plane) // _LANES * _LANES, (len(plane) + 7) // 8
    for bit in range(8):
        if varying >> bit & 1:
            for i in range(0, whole, _LANES):
                cast(out, np.uint32)[i >> 5] = mask_to_bits(load(plane + i, _LANES) & 1 << bit != 0)
            fill(out[whole >> 3 : size], 0)
            for i in range(whole, len(plane)):
                out[i >> 3] |= (plane[i] >> bit & 1) << (i & 7)
            out += size


@routine
def _unpack_bits(bitmaps: Pointer, varying: int, fixed: int, plane: Pointer) -> None:
    whole, size = len(plane) // _LANES * _LANES, (len(plane) + 7) // 8
    fill(plane, fixed)
    for bit in range(8):
        if varying >> bit & 1:
            for i in range(0, whole, _LANES):
                known, is_set = load(plane + i, _LANES), bits_to_mask(cast(bitmaps, np.uint32)[i >> 5], _LANES)
                store(plane + i, where(is_set, known | 1 << bit, known))
            for i in range(whole, len(plane)):
                plane[i] |= (bitmaps[i >> 3] >> (i & 7) & 1) << bit
            bitmaps += size

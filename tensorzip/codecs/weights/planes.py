"""The fast coder for numbers: byte planes, each entropy-coded where that pays.

It is like Blosc's shuffle and ZipNN's byte grouping (Hershcovitch and others, 2024).
"""

import functools

import numpy as np

from tensorzip.codecs.entropy import runs
from tensorzip.codecs.tree import Leaf
from tensorzip.codecs.weights import transpose
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, copy, count_ones, fill, stack

MAX_HEADER_BYTES = 11
MODES_AT = 3


def decode(data: Bytes, out: Array) -> None:
    if not _decode(data, dtypes.as_bytes(out), memory.buffer(out.nbytes)):
        raise CorruptDataError("a chunk of the planes codec is malformed")


@functools.cache
def zeros(width: int) -> bytes:
    """What integers of this width are encoded as if all are zero, however many they are."""
    return bytes([width, 0, 0] + [runs.BITMAPS] * width + [0, 0] * width)


def encode(array: Array, quality: int) -> Array:
    data = dtypes.as_bytes(array)
    width, bias, rotation = arrangement(array.dtype, quality)
    out = memory.buffer(len(data) + MAX_HEADER_BYTES)
    work = memory.buffer(len(data) // width + runs.WORK_BYTES)
    return out[: encode_bytes(data, width, bias, rotation, quality, out, work)]


@functools.lru_cache(maxsize=64)
def arrangement(dtype: DType, quality: int) -> tuple[int, int, int]:
    """The word size, and the bias and rotation that bring a float's most predictable bits into the top plane."""
    width, exponent_bits = dtypes.word_size(dtype), dtypes.exponent_bits(dtype)
    if exponent_bits < 8:
        return width, 0, 0
    if quality < 2:
        return width, 0, exponent_bits - 7  # Eight bits of exponent: few symbols, so Huffman is at its fastest.
    # Six bits of exponent and two of mantissa. Exponents are lowered by 16, so that from 2**-47 up to 2**17 the
    # bits above those six never vary.
    return width, (-16 >> (exponent_bits - 7)) & 0xFF, exponent_bits - 5


PLANES = Leaf(4, "planes", encode, decode, only_writes=True)


@kernel(data="u8", out="u8", work="u8")
def encode_bytes(data: Pointer, width: int, bias: int, rotation: int, quality: int, out: Pointer, work: Pointer) -> int:
    """Encode words of `width` bytes and return the size.

    `out` needs MAX_HEADER_BYTES more than `data`, and `work` a byte for each word and runs.WORK_BYTES.
    """
    count = len(data) // width
    out[0], out[1], out[2] = width, bias, rotation
    # Planes are split straight into the result. The low ones mostly stay as they are, and then never move.
    planes = out + (MODES_AT + width)
    transpose.split(data, width, bias, rotation, planes)
    written = 0
    for index in range(width):
        plane = planes[index * count : (index + 1) * count]
        out[MODES_AT + index], size = runs.encode(plane, quality, width, work)
        if out[MODES_AT + index] != runs.RAW:
            copy(work, planes + written, size)
        elif written != index * count:
            copy(plane, planes + written, size)
        written += size
    return MODES_AT + width + written


@inline
def has_sound_header(source: Pointer, nbytes: int) -> bool:
    if len(source) <= MODES_AT:
        return False
    width, bias, rotation = source[0], source[1], source[2]
    if count_ones(width) != 1 or width > 8 or nbytes % width or MODES_AT + width > len(source):
        return False
    return rotation <= 7 if width > 1 else bias == rotation == 0


@kernel(source="u8", out="u8", work="u8")
def _decode(source: Pointer, out: Pointer, work: Pointer) -> bool:
    """Fill `out`, or return False if the source is malformed. `work` needs len(out) bytes."""
    if not has_sound_header(source, len(out)):
        return False
    width, bias, rotation = source[0], source[1], source[2]
    read = MODES_AT + width
    if width == 1:
        return read + runs.decode(source[MODES_AT], source + read, out) == len(source)

    if bias == 0 and _is_all_zero(source[MODES_AT : MODES_AT + width], source + read):
        fill(out, 0)
        return True
    count, offsets = len(out) // width, stack(8, np.int64)
    for index in range(width):
        mode = source[MODES_AT + index]
        if mode == runs.RAW:  # It is read where it lies.
            offsets[index], size = read, count
        else:
            plane = work[index * count : (index + 1) * count]
            offsets[index], size = -1, runs.decode(mode, source + read, plane)
        read += size
        if size < 0 or read > len(source):
            return False
    transpose.merge(source, work, offsets, width, bias, rotation, out)
    return read == len(source)


@inline
def _is_all_zero(modes: Pointer, run_bytes: Pointer) -> bool:
    """As the errors of an exact model are."""
    if len(run_bytes) != 2 * len(modes):
        return False
    differences = 0
    for index in range(len(modes)):
        differences |= (modes[index] ^ runs.BITMAPS) | cast(run_bytes, np.uint16)[index]
    return differences == 0

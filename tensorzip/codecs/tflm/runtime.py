"""What the three codecs of TensorFlow Lite Micro's DECODE operator share: the header, the dtypes and the channels.

Their bit streams start at the top bit of each byte.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorzip import arrays
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, CorruptDataError, TensorzipError
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, shift_left, shift_right, swap_bytes

HEADER_BYTES = 16
_VERSION = 1
_SLACK = 8  # The bit writer stores whole words.


class Method(NamedTuple):
    """A way of decoding, as the runtime knows it."""

    name: str
    decode_type: int
    dtype_names: Sequence[str] = ("float32", "int8", "int16", "int32", "int64", "bool")

    def header(self, *parameters: int) -> bytes:
        return bytes([self.decode_type, _VERSION, 0, 0, _VERSION, *parameters]).ljust(HEADER_BYTES, b"\0")

    def checked(self, tensor: Any) -> Array:
        """The tensor as a C-contiguous, little-endian array, if the runtime can decode its like."""
        array = memory.snapshot(arrays.to_numpy(tensor)[0])
        self._check_dtype(array, CompressionError)
        if not array.size:
            raise CompressionError(f"the {self.name} codec cannot encode a tensor with no elements")
        return array

    def read(self, encoded: Any, ancillary: Any, out: Array) -> tuple[Array, bytes, Array]:
        """The bit stream, the header's parameters, and the bytes after the header."""
        if not (out.flags.c_contiguous and out.flags.writeable) or dtypes.is_big_endian(out.dtype):
            raise ValueError("out must be writable, C-contiguous and little-endian")
        self._check_dtype(out, CorruptDataError)
        stream, rest = np.frombuffer(bytes(encoded), np.uint8), np.frombuffer(bytes(ancillary), np.uint8)
        header = rest[:HEADER_BYTES].tobytes()
        if len(header) < HEADER_BYTES:
            raise self.damage("its header is cut short")
        if (found := (header[0], header[1], header[4])) != (self.decode_type, _VERSION, _VERSION):
            raise self.damage("its header has decode type {}, and versions {} and {}".format(*found))
        return stream, header[5:], rest[HEADER_BYTES:]

    def expect(self, what: str, data: Array, nbytes: int) -> None:
        if len(data) != nbytes:
            raise self.damage(f"its {what} should take {nbytes:,} bytes, not {len(data):,}")

    def damage(self, reason: str) -> CorruptDataError:
        return CorruptDataError(f"the {self.name} data is malformed: {reason}")

    def _check_dtype(self, array: Array, error: type[TensorzipError]) -> None:
        if array.dtype.name not in self.dtype_names:
            raise error(f"TFLite Micro's {self.name} codec is for {', '.join(self.dtype_names)}, not {array.dtype}")


def channels(array: Array, axis: int | None, error: type[TensorzipError]) -> tuple[int, int]:
    """The number of channels, and how many elements in a row belong to the same one."""
    if axis is None:
        return 1, array.size
    if not array.ndim or axis not in (0, -array.ndim, -1, array.ndim - 1):
        raise error(f"channels must lie along the first or last axis, which axis {axis} of shape {array.shape} is not")
    count = array.shape[axis]
    return count, 1 if axis % array.ndim else array.size // max(count, 1)


def signed(array: Array) -> Array:
    """A flat view in which equal means equal bit for bit."""
    return array.ravel().view(f"i{array.itemsize}")


def write_codes(symbols: Array, codes: Array, lengths: Array, nbytes: int) -> bytes:
    """The code of each symbol, and then zeros up to `nbytes`."""
    out = np.zeros(nbytes + _SLACK, np.uint8)
    pack_codes(symbols, codes, lengths, out)
    return out[:nbytes].tobytes()


@kernel(symbols="u8 u16", codes="i64", lengths="i64", out="u8")
def pack_codes(symbols: Pointer, codes: Pointer, lengths: Pointer, out: Pointer) -> None:
    """Codes have at most 56 bits, and `out` has 8 bytes to spare."""
    pending = count = at = 0
    for i in range(len(symbols)):
        length = lengths[symbols[i]]
        pending, count = shift_left(pending, length) | codes[symbols[i]], count + length
        cast(out + at, np.int64)[0] = swap_bytes(shift_left(pending, -count))
        at, count = at + (count >> 3), count & 7


@inline
def peek(stream: Pointer, bit_offset: int, width: int) -> int:
    """The 1 to 56 bits from a bit offset. Past the end they are zeros."""
    at, word = bit_offset >> 3, 0
    if at + 8 <= len(stream):
        word = swap_bytes(cast(stream + at, np.int64)[0])
    else:
        for byte in range(len(stream) - at):
            word |= stream[at + byte] << (56 - 8 * byte)
    return shift_right(word << (bit_offset & 7), -width)

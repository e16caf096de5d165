"""TensorFlow Lite Micro's look-up tables (LUT): each element is an index into the distinct values of its channel.

Element `i` is in channel `i // run % channels`.
"""

from typing import Any

import numpy as np

from tensorzip.codecs.protocol import CompressionResult
from tensorzip.codecs.tflm import runtime
from tensorzip.codecs.words import slot_of
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, CorruptDataError
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, fill, stack

METHOD = runtime.Method("lut", 0)
MAX_BITS = 7
_NO_AXIS = 15
_SLOT_BITS = 11  # Sparse enough that a probe seldom misses, which the processor could not predict.
_SLOTS = 1 << _SLOT_BITS
_INFINITY = 0x7F80_0000


class LutCompressor:
    """For a tensor with few distinct values, such as `bin_weights` leaves.

    Args:
        index_bitwidth: The bits for each element, 1 to 7. By default, the fewest that serve.
        axis: The first or the last, for a table for each channel along it. By default there is one table.
    """

    name = METHOD.name
    decode_type = METHOD.decode_type
    needs_whole_tensor = True

    def __init__(self, index_bitwidth: int | None = None, axis: int | None = None) -> None:
        self._bits = (
            None if index_bitwidth is None else arguments.integer("index_bitwidth", index_bitwidth, 1, MAX_BITS)
        )
        self._axis = None if axis is None else arguments.integer("axis", axis, -_NO_AXIS, _NO_AXIS - 1)

    @float_modes.standard
    def compress(self, array: Array) -> CompressionResult:
        array = METHOD.checked(array)
        count, run = runtime.channels(array, self._axis, CompressionError)
        axis = _NO_AXIS if self._axis is None else self._axis % array.ndim
        if self._axis is not None and axis >= _NO_AXIS:
            raise CompressionError(f"the lut header has no room for an axis above {_NO_AXIS - 1}")

        values, most_bits = runtime.signed(array), self._bits or MAX_BITS
        tables = np.zeros((count, min(1 << most_bits, array.size // count)), values.dtype)
        indices = np.empty(array.size, np.uint8)
        stride = tabulate(values, array.dtype.kind == "f", count, run, tables, indices)
        if stride < 0:
            where = "the tensor" if self._axis is None else f"channel {~stride}"
            distinct = len(np.unique(values.reshape(-1, count, run)[:, ~stride]))
            raise CompressionError(
                f"{where} has {distinct:,} distinct values, but {most_bits}-bit indices reach {1 << most_bits}; "
                "tensorzip.bin_weights makes them fewer"
            )

        bits = self._bits or max(1, (stride - 1).bit_length())
        encoded = runtime.write_codes(indices, np.arange(stride), np.full(stride, bits), (array.size * bits + 7) // 8)
        return CompressionResult(encoded, METHOD.header((axis << 4) | bits, stride) + tables[:, :stride].tobytes())

    def decompress(self, result: CompressionResult, out: Array) -> None:
        _, parameters, _ = METHOD.read(result.encoded_data, result.ancillary_data, out)
        axis = parameters[0] >> 4
        decode(result.encoded_data, result.ancillary_data, out, None if axis == _NO_AXIS else axis)


def decode(encoded: Any, ancillary: Any, out: Array, axis: int | None = None, zero_points: Any = None) -> None:
    """Fill `out` as the runtime does: the channels are the caller's, not the header's. Zero points play no part."""
    stream, parameters, tables = METHOD.read(encoded, ancillary, out)
    count, run = runtime.channels(out, axis, CorruptDataError)
    bits, stride = parameters[0] & MAX_BITS, parameters[1]
    if not bits or stride > 1 << MAX_BITS:
        raise METHOD.damage(f"it has {bits}-bit indices into tables of {stride} values")
    METHOD.expect("indices", stream, (out.size * bits + 7) // 8)
    METHOD.expect("tables", tables, count * stride * out.itemsize)
    if not look_up(stream, bits, tables, stride, count, run, runtime.signed(out)):
        raise METHOD.damage("an index is past the end of its table")


@kernel(values="i8 i16 i32 i64", tables="i8 i16 i32 i64", indices="u8")
def tabulate(values: Pointer, is_float: bool, channels: int, run: int, tables: Pointer, indices: Pointer) -> int:
    """List each channel's distinct values, ascending, in its row of `tables`, which has at most 128 columns.

    Return the length of the longest list, or `~channel` for a channel that does not fit.
    """
    slots, seen, ranks = stack(_SLOTS, np.int8), stack(128, np.int64), stack(128, np.uint8)
    room, size, step = len(tables) // channels, len(values) // channels, channels if run == 1 else 1
    longest = 0
    for channel in range(channels):
        fill(slots, 0xFF)
        count, first = 0, channel * run
        for i in range(first, first + size * step, step):
            slot = slot_of(values[i], _SLOT_BITS)
            while slots[slot] >= 0 and seen[slots[slot]] != values[i]:
                slot = (slot + 1) & (_SLOTS - 1)
            if slots[slot] < 0:
                if count == room:
                    return ~channel
                slots[slot], seen[count] = count, values[i]
                count += 1
            indices[i] = slots[slot]
        for number in range(count):
            rank = 0
            for other in range(count):
                rank += _order(seen[other], is_float) < _order(seen[number], is_float)
            ranks[number], tables[channel * room + rank] = rank, seen[number]
        for i in range(first, first + size * step, step):
            indices[i] = ranks[indices[i]]
        longest = max(longest, count)
    return longest


@inline
def _order(value: int, is_float: bool) -> int:
    """A key that sorts the bits of a float32 as NumPy sorts floats, NaN last, yet tells every pattern apart."""
    if not is_float or value >= 0:
        return value
    magnitude = value & 0x7FFF_FFFF
    return value & 0xFFFF_FFFF if magnitude > _INFINITY else ~magnitude


@kernel(stream="u8", tables="u8", out="i8 i16 i32 i64")
def look_up(stream: Pointer, bits: int, tables: Pointer, stride: int, channels: int, run: int, out: Pointer) -> bool:
    """`tables` is the bytes of `channels * stride` values. Return whether every index was below `stride`."""
    values, channel, left = cast(tables, out), 0, run
    for i in range(len(out)):
        index = runtime.peek(stream, i * bits, bits)
        if index >= stride:
            return False
        out[i] = values[channel * stride + index]
        left -= 1
        if not left:
            channel, left = channel + 1 if channel + 1 < channels else 0, run
    return True

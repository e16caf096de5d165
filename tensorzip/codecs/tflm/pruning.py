"""TensorFlow Lite Micro's pruning: a bit for each element, and the values that differ from the zero point.

The zero point of element `i` is `points[i // run % len(points)]`.
"""

from typing import Any

import numpy as np

from tensorzip.codecs.protocol import CompressionResult
from tensorzip.codecs.tflm import runtime
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, CorruptDataError, TensorzipError
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, pick

METHOD = runtime.Method("pruning", 2)


class PruningCompressor:
    """For a tensor that is mostly zero, such as `prune_weights` leaves.

    Args:
        zero_points: What stands for zero in an int8 tensor: one integer, or one for each channel.
        axis: The axis of those channels, the first or the last.

    The runtime takes zero points from the model, but `decompress` has only the result. So unless all are 0 they
    follow the kept values, where the runtime never reads.
    """

    name = METHOD.name
    decode_type = METHOD.decode_type
    needs_whole_tensor = True

    def __init__(self, zero_points: Any = None, axis: int | None = None) -> None:
        self._points = _as_points(zero_points)
        self._axis = None if axis is None else arguments.integer("axis", axis, -64, 63)
        if axis is None and len(self._points) > 1:
            raise ValueError("several zero_points need the axis of their channels")

    @float_modes.standard
    def compress(self, array: Array) -> CompressionResult:
        array = METHOD.checked(array)
        points, run = _for_channels(array, self._axis, self._points, CompressionError)
        values = runtime.signed(array)
        bitmap, kept = np.zeros((array.size + 7) // 8, np.uint8), np.empty_like(values)
        count = split(values, points, run, bitmap, kept)
        trailer = b""
        if points.any():
            axis = -1 if self._axis is None or len(points) == 1 else self._axis % array.ndim
            trailer = bytes([axis + 1]) + points.tobytes()
        return CompressionResult(bitmap.tobytes(), METHOD.header() + kept[:count].tobytes() + trailer)

    def decompress(self, result: CompressionResult, out: Array) -> None:
        _, _, trailer = _read(result.encoded_data, result.ancillary_data, out)
        axis = int(trailer[0]) - 1 if trailer[:1].any() else None
        if len(trailer):
            METHOD.expect("zero points", trailer[1:], runtime.channels(out, axis, CorruptDataError)[0])
        decode(result.encoded_data, result.ancillary_data, out, axis, trailer[1:].view(np.int8))


def decode(encoded: Any, ancillary: Any, out: Array, axis: int | None = None, zero_points: Any = None) -> None:
    """Fill `out` as the runtime does: the channels and zero points are the caller's."""
    bitmap, kept, _ = _read(encoded, ancillary, out)
    points, run = _for_channels(out, axis, _as_points(zero_points), CorruptDataError)
    merge(bitmap, kept, points, run, runtime.signed(out))


def _read(encoded: Any, ancillary: Any, out: Array) -> tuple[Array, Array, Array]:
    """The bitmap, the bytes of exactly as many values as it asks for, and the bytes after those."""
    bitmap, _, body = METHOD.read(encoded, ancillary, out)
    METHOD.expect("bitmap", bitmap, (out.size + 7) // 8)
    unused = int(bitmap[-1:].sum()) & ((1 << (-out.size % 8)) - 1)
    nbytes = (int(np.bitwise_count(bitmap).sum()) - unused.bit_count()) * out.itemsize
    METHOD.expect("kept values", body[:nbytes], nbytes)
    return bitmap, body[:nbytes], body[nbytes:]


def _as_points(zero_points: Any) -> Array:
    points = np.ravel(0 if zero_points is None or not np.size(zero_points) else zero_points)
    if points.dtype.kind not in "iu":
        raise TypeError(f"zero_points must be integers, not {points.dtype}")
    return points


def _for_channels(array: Array, axis: int | None, points: Array, error: type[TensorzipError]) -> tuple[Array, int]:
    """The zero points as int8, and how many elements in a row share one. Points that are all alike become one."""
    count, run = runtime.channels(array, axis, error)
    if len(points) not in (1, count):
        raise error(f"there are {len(points)} zero points for {count} channels")
    if points.any() and array.dtype != np.int8:
        raise error(f"only an int8 tensor can have a zero point other than 0, and this one is {array.dtype}")
    if points.min() < -128 or points.max() > 127:
        raise error(f"zero points must be from -128 to 127, not from {points.min()} to {points.max()}")
    return (points[:1].astype(np.int8), array.size) if (points == points[0]).all() else (points.astype(np.int8), run)


@kernel(values="i8 i16 i32 i64", points="i8", bitmap="u8", kept="i8 i16 i32 i64")
def split(values: Pointer, points: Pointer, run: int, bitmap: Pointer, kept: Pointer) -> int:
    """Return how many were kept. `kept` must have room for all."""
    count, channel, left, recent = 0, 0, run, 0
    for i in range(len(values)):
        is_kept = values[i] != points[channel]
        kept[count], recent = values[i], (recent << 1) | is_kept
        bitmap[i >> 3] = recent << (~i & 7)
        count += is_kept
        channel, left = _advance(channel, left, len(points), run)
    return count


@kernel(bitmap="u8", kept="u8", points="i8", out="i8 i16 i32 i64")
def merge(bitmap: Pointer, kept: Pointer, points: Pointer, run: int, out: Pointer) -> None:
    """`kept` is the bytes of one value for each set bit."""
    values, count, channel, left = cast(kept, out), 0, 0, run
    for i in range(len(out)):
        is_kept = (bitmap[i >> 3] >> (~i & 7)) & 1
        out[i] = pick(is_kept != 0, values[count] if count < len(values) else 0, points[channel])
        count += is_kept
        channel, left = _advance(channel, left, len(points), run)


@inline
def _advance(channel: int, left: int, channels: int, run: int) -> tuple[int, int]:
    """The next element's channel, and what is left of that channel's run."""
    if left > 1:
        return channel, left - 1
    return channel + 1 if channel + 1 < channels else 0, run

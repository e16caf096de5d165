"""Pruning compression, a sparse bitmap format, as TensorFlow Lite Micro defines it.

Elements as a bitmap and those that are not their zero point, which is `points[i // run % len(points)]`.
"""

from tensorzip.kernels.language import Pointer, cast, inline, kernel, pick


@kernel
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


@kernel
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

"""The coder for screenshots and drawings."""

import math

import numpy as np

from tensorzip.codecs.auto.tree import Fill, Node, Step, read_header, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

_MIN_SIDE, _MAX_CHANNELS, _MAX_PIXELS = 4, 4, 1 << 23
_MIN_PICTURE_SIDE = 16  # In less there is too little to learn from.


def _fits(words: Array, channels: int, width: int) -> bool:
    if words.itemsize > 1 or not 0 < channels <= _MAX_CHANNELS or width < _MIN_SIDE:
        return False
    height, rest = divmod(words.size, channels * width)
    return not rest and height >= _MIN_SIDE and height * width <= _MAX_PIXELS


def _work(pixels: int, width: int) -> tuple[Array, Array]:
    """Room for the pixels, with two rows and two pixels before them and a vector after; and for the model."""
    padded = memory.array((2 * width + 2 + pixels + cpu.screen.LANES,), UNSIGNED[4])
    return padded, memory.array((cpu.screen.TABLE_WORDS + 2 * width + 2,), np.dtype(np.int32))


def is_picture(words: Array, channel_axis: int | None) -> bool:
    """Whether `encode` takes it: pictures of bytes, but only one if its channels are planes."""
    if words.ndim < (3 if channel_axis else 2) or (channel_axis == -3 and words.size > math.prod(words.shape[-3:])):
        return False
    height, width = words.shape[-3:-1] if channel_axis == -1 else words.shape[-2:]
    channels = words.shape[channel_axis] if channel_axis else 1
    return min(height, width) >= _MIN_PICTURE_SIDE and _fits(words, channels, width)


def encode(words: Array, channel_axis: int | None, most: int) -> Node | None:
    """None if that would take over `most` bytes."""
    if channel_axis == -1:
        return leaf(words, words.shape[-1], words.shape[-2], most)
    if channel_axis is None:
        return leaf(words, 1, words.shape[-1], most)
    planes = words.reshape(words.shape[-3], -1)
    pixels = memory.array(planes.shape[::-1], words.dtype)
    cpu.channels.combine(planes, len(planes), pixels)
    node = leaf(pixels, len(planes), words.shape[-1], most)
    return node and Node(Step.CHANNELS, wire.varints(len(pixels)), node)


def leaf(words: Array, channels: int, width: int, most: int) -> Node | None:
    """Bytes as rows of `width` pixels, unless they take about `most` bytes or more."""
    out = memory.buffer(most + cpu.screen.PIXEL_BYTES)
    size = cpu.screen.encode(words, channels, width, *_work(words.size // channels, width), out)
    return Node(Step.SCREEN, wire.varints(channels, width) + out[:size].data) if size >= 0 else None


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (channels, width), stream = read_header(parameters, 2, Step.SCREEN)
    require(_fits(out, channels, width), Step.SCREEN)
    work = _work(out.size // channels, width)
    require(cpu.screen.decode(np.frombuffer(stream, np.uint8), channels, width, *work, out), Step.SCREEN)

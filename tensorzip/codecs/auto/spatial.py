"""Transforms and coders that use a word's neighbours. Each stores the sizes it needs, and takes a flat array back."""

import numpy as np

from tensorzip.codecs.auto.tree import Encode, Fill, Node, Step, read_header, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

# Smaller planes would be mostly margin, which a forged chunk could use to claim far more memory than its size.
_MIN_LINEAR_SIDE, _MIN_MEDIAN_HEIGHT = 8, 4
_ROW_SLACK = 32  # The linear coder's sums go on to the end of a vector.
_INT32 = np.dtype(np.int32)


def difference(words: Array, stride: int, encode: Encode) -> Node:
    """Each word less the one `stride` before it in C order."""
    differences = memory.array(words.shape, words.dtype)
    cpu.sub_filter.forward(words, differences, words.size, stride)
    return Node(Step.DIFFERENCE, wire.varints(stride), encode(differences))


def decode_difference(parameters: Bytes, out: Array, fill: Fill) -> None:
    [stride] = read_numbers(parameters, 1, Step.DIFFERENCE)
    require(0 < stride <= out.size, Step.DIFFERENCE)
    fill(out)
    cpu.sub_filter.inverse(out, out, out.size, stride)


def channels(pixels: Array, encode: Encode) -> Node:
    """The last axis moved to the front."""
    planes = memory.array((pixels.shape[-1], *pixels.shape[:-1]), pixels.dtype)
    cpu.channels.separate(pixels, len(planes), planes)
    return Node(Step.CHANNELS, wire.varints(len(planes)), encode(planes))


def decode_channels(parameters: Bytes, out: Array, fill: Fill) -> None:
    [count] = read_numbers(parameters, 1, Step.CHANNELS)
    require(count and out.size % count == 0, Step.CHANNELS)
    fill(planes := memory.array(out.shape, out.dtype))
    cpu.channels.combine(planes, count, out)


def colour(images: Array, encode: Encode) -> Node:
    """Planes of shape (images, 3 or 4 channels, height, width), with red and blue made relative to green."""
    _, count, height, width = images.shape
    planes = memory.copy(images)
    cpu.channels.decorrelate(planes, count, height * width)
    return Node(Step.COLOUR, wire.varints(count, height * width), encode(planes))


def decode_colour(parameters: Bytes, out: Array, fill: Fill) -> None:
    count, area = read_numbers(parameters, 2, Step.COLOUR)
    require(count >= 3 and area and out.size % (count * area) == 0 and out.itemsize <= 4, Step.COLOUR)
    fill(out)
    cpu.channels.correlate(out, count, area)


def median(planes: Array, encode: Encode) -> Node:
    """Residuals of the median predictor over the last two axes."""
    height, width = planes.shape[-2:]
    residuals = memory.array(planes.shape, planes.dtype)
    cpu.median.forward(planes, height, width, residuals)
    return Node(Step.MEDIAN, wire.varints(height, width), encode(residuals))


def decode_median(parameters: Bytes, out: Array, fill: Fill) -> None:
    height, width = read_numbers(parameters, 2, Step.MEDIAN)
    require(height >= _MIN_MEDIAN_HEIGHT and width and out.size % (height * width) == 0, Step.MEDIAN)
    fill(out)
    cpu.median.inverse(out, height, width, memory.array((cpu.median.work_size(width, out.itemsize),), out.dtype))


def blocks(symbols: Array, quality: int) -> Node:
    """A leaf: bytes, entropy-coded with a table for each class of 8 x 8 blocks, by magnitude."""
    has_rows = symbols.ndim > 1 and cpu.blocks.SIDE <= symbols.shape[-1] <= symbols.size // cpu.blocks.SIDE
    columns = symbols.shape[-1] if has_rows else min(cpu.blocks.SIDE, symbols.size)
    classes, header = np.empty(cpu.blocks.block_count(symbols.size, columns), np.uint8), wire.varints(columns)
    out = memory.buffer(len(header) + symbols.size + len(classes) + cpu.blocks.MAX_CLASSES + 1)
    out.data[: len(header)] = header
    work = memory.buffer(4 * symbols.size + cpu.entropy.WORK_BYTES)
    return Node(
        Step.BLOCKS,
        out[: len(header) + cpu.blocks.encode(symbols, columns, quality, classes, out[len(header) :], work)],
    )


def decode_blocks(parameters: Bytes, out: Array, fill: Fill) -> None:
    (columns,), source = read_header(parameters, 1, Step.BLOCKS)
    require(0 < columns <= out.size and out.itemsize == 1, Step.BLOCKS)
    classes = np.empty(cpu.blocks.block_count(out.size, columns), np.uint8)
    require(
        cpu.blocks.decode(np.frombuffer(source, np.uint8), columns, classes, out, memory.buffer(out.size)), Step.BLOCKS
    )


def decode_linear(parameters: Bytes, out: Array, fill: Fill) -> None:
    """A leaf that `wavefront` has replaced, so it is only read."""
    (channels, height, width), rest = read_header(parameters, 3, Step.LINEAR)
    require(channels and min(height, width) >= _MIN_LINEAR_SIDE and out.itemsize <= 2, Step.LINEAR)
    require(out.size % (channels * height * width) == 0, Step.LINEAR)
    volumes = memory.array((2, cpu.linear_model.volume_size(out.size // (height * width), height, width)), UNSIGNED[2])
    sums = np.empty(2 * (width + _ROW_SLACK), _INT32)
    source, tables = np.frombuffer(rest, np.uint8), memory.buffer(cpu.linear_decoder.TABLE_BYTES)
    require(cpu.linear_decoder.decode(source, channels, height, width, volumes, sums, tables, out), Step.LINEAR)

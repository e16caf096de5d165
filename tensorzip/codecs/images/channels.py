"""Deinterleaving, and a reversible colour transform by lifting (Sweldens, 1996), akin to that of JPEG 2000."""

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, kernel
from tensorzip.kernels.language import Pointer, every, itemsize, lanes_in_16_bytes, load, store, transpose_square, weave

_LANES, _RGB_LANES, _RGBA_LANES = 16, 48, 64


def encode(pixels: Array, encode_child: Encode) -> Node:
    """The last axis moved to the front."""
    planes = memory.array((pixels.shape[-1], *pixels.shape[:-1]), pixels.dtype)
    separate(pixels, len(planes), planes)
    return Node(CHANNELS, wire.varints(len(planes)), encode_child(planes))


def of_planes(planes: Array, pixels: Node) -> Node:
    """Planes, from the node of the same words with the first axis moved to the end."""
    return Node(CHANNELS, wire.varints(planes[0].size), pixels)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [count] = read_numbers(parameters, 1)
    require(count and out.size % count == 0)
    fill(planes := memory.array(out.shape, out.dtype))
    combine(planes, count, out)


def encode_colour(images: Array, encode_child: Encode) -> Node:
    """Planes of shape (images, 3 or 4 channels, height, width), with red and blue made relative to green."""
    _, count, height, width = images.shape
    planes = memory.copy(images)
    decorrelate(planes, count, height * width)
    return Node(COLOUR, wire.varints(count, height * width), encode_child(planes))


def decode_colour(parameters: Bytes, out: Array, fill: Fill) -> None:
    count, area = read_numbers(parameters, 2)
    require(count >= 3 and area and out.size % (count * area) == 0 and out.itemsize <= 4)
    fill(out)
    correlate(out, count, area)


CHANNELS = Step(26, "channels", decode, children=1)
COLOUR = Step(27, "colour", decode_colour, children=1)


@kernel(pixels=WORDS, planes=WORDS)
def separate(pixels: Pointer, channels: int, planes: Pointer) -> None:
    area = len(pixels) // channels
    whole = area // _LANES * _LANES if channels in (3, 4) else 0
    for i in range(0, whole, _LANES):
        if channels == 3:
            rgb = load(pixels + 3 * i, _RGB_LANES)
            for channel, plane in enumerate((every(rgb, 3, 0), every(rgb, 3, 1), every(rgb, 3, 2))):
                store(planes + (channel * area + i), plane)
        else:
            rgba = load(pixels + 4 * i, _RGBA_LANES)
            for channel, plane in enumerate(
                (every(rgba, 4, 0), every(rgba, 4, 1), every(rgba, 4, 2), every(rgba, 4, 3))
            ):
                store(planes + (channel * area + i), plane)
    for channel in range(channels):
        for i in range(whole, area):
            planes[channel * area + i] = pixels[i * channels + channel]


@kernel(planes=WORDS, pixels=WORDS)
def combine(planes: Pointer, channels: int, pixels: Pointer) -> None:
    area, side = len(pixels) // channels, lanes_in_16_bytes(pixels)
    if channels > 4 and min(area, channels) >= side:
        for i in range(0, area, side):
            for first in range(0, channels, side):
                pixel, channel = min(i, area - side), min(first, channels - side)  # The last squares overlap.
                transpose_square(
                    planes + (channel * area + pixel), area, pixels + (pixel * channels + channel), channels
                )
        return
    whole = area // _LANES * _LANES if 2 <= channels <= 4 else 0
    for i in range(0, whole, _LANES):
        first, second = load(planes + i, _LANES), load(planes + (area + i), _LANES)
        if channels == 2:
            store(pixels + 2 * i, weave((first, second)))
            continue
        third = load(planes + (2 * area + i), _LANES)
        if channels == 3:
            store(pixels + 3 * i, weave((first, second, third)))
        else:
            store(pixels + 4 * i, weave((first, second, third, load(planes + (3 * area + i), _LANES))))
    for channel in range(channels):
        for i in range(whole, area):
            pixels[i * channels + channel] = planes[channel * area + i]


@kernel(planes="u8 u16 u32")
def decorrelate(planes: Pointer, channels: int, area: int) -> None:
    """R, G, B to R - G, G, B - (R + G) / 2, in place. Half the range is added, so greys are far from wrapping."""
    half = 1 << (8 * itemsize(planes) - 1)
    for start in range(0, len(planes), channels * area):
        red, green, blue = planes + start, planes + (start + area), planes + (start + 2 * area)
        for i in range(area):
            r, g = red[i], green[i]
            red[i], blue[i] = r - g + half, blue[i] - ((r + g) >> 1) + half


@kernel(planes="u8 u16 u32")
def correlate(planes: Pointer, channels: int, area: int) -> None:
    half = 1 << (8 * itemsize(planes) - 1)
    for start in range(0, len(planes), channels * area):
        red, green, blue = planes + start, planes + (start + area), planes + (start + 2 * area)
        for i in range(area):
            g = green[i]
            r = (red[i] + g + half) & (2 * half - 1)
            red[i], blue[i] = r, blue[i] + ((r + g) >> 1) + half

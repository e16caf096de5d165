"""Deinterleaving, and a reversible colour transform by lifting (Sweldens, 1996), akin to that of JPEG 2000."""

from tensorzip.kernels.cpu.signs import zigzag
from tensorzip.kernels.language import Pointer, bit_length, every, itemsize, kernel, load, store, weave

_LANES, _RGB_LANES, _RGBA_LANES = 16, 48, 64
_SAMPLES = 256


@kernel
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


@kernel
def combine(planes: Pointer, channels: int, pixels: Pointer) -> None:
    area = len(pixels) // channels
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


@kernel
def decorrelate(planes: Pointer, channels: int, area: int) -> None:
    """R, G, B to R - G, G, B - (R + G) / 2, in place. Half the range is added, so greys are far from wrapping."""
    half = 1 << (8 * itemsize(planes) - 1)
    for start in range(0, len(planes), channels * area):
        red, green, blue = planes + start, planes + (start + area), planes + (start + 2 * area)
        for i in range(area):
            r, g = red[i], green[i]
            red[i], blue[i] = r - g + half, blue[i] - ((r + g) >> 1) + half


@kernel
def correlate(planes: Pointer, channels: int, area: int) -> None:
    half = 1 << (8 * itemsize(planes) - 1)
    for start in range(0, len(planes), channels * area):
        red, green, blue = planes + start, planes + (start + area), planes + (start + 2 * area)
        for i in range(area):
            g = green[i]
            r = (red[i] + g + half) & (2 * half - 1)
            red[i], blue[i] = r, blue[i] + ((r + g) >> 1) + half


@kernel
def are_correlated(planes: Pointer, channels: int, area: int) -> bool:
    """Whether `decorrelate` makes the steps between a sample of neighbours smaller."""
    saved, bits = 0, 8 * itemsize(planes)
    pixels = len(planes) // channels
    for pixel in range(0, pixels, (pixels // _SAMPLES) | 1):
        at = planes + (pixel // area * channels * area + pixel % area)
        if pixel % area:
            r, g, b = at[0] - at[-1], at[area] - at[area - 1], at[2 * area] - at[2 * area - 1]
            saved += bit_length(zigzag(r, bits)) - bit_length(zigzag(r - g, bits))
            saved += bit_length(zigzag(b, bits)) - bit_length(zigzag(b - ((r + g) >> 1), bits))
    return saved >= 0

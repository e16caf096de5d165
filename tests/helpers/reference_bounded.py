"""A slow decoder of the bounded codec that follows docs/format/bounded.md."""

import itertools
import math
import struct

import numpy as np
from reference_fractal import Bits

FEATURES = "lattice", "wavelet", "across planes", "exceptions", "clipped", "snapped", "logarithms"
LIFTS = 0.443506852043971, 0.882911075530934, -0.052980118572961, -1.586134342059924


def decode(source, shape, dtype, tree, seen):
    """`tree` takes a source, a count and a width, and gives words."""
    n, width = math.prod(shape), 8 if dtype.itemsize == 8 else 4
    _, step, method = struct.unpack("<ddB", source.take(17))
    lowest, highest, third = struct.unpack("<ddd", source.take(24)) if method > 1 else (-math.inf, math.inf, 0)
    flags, exceptions, prediction = np.zeros(n, bool), [], 0.0
    if size := source.varint():
        flags = tree(type(source)(source.take(size)), n, 1) != 0
        exceptions = tree(type(source)(source.take(source.varint())), int(flags.sum()), dtype.itemsize)
    levels = [0]
    if is_wavelet := method in (1, 3):
        *outer, height, columns = [1, 1, 1] + [size for size in shape if size != 1]
        planes = math.prod(outer), height, columns
        sixteenths, *levels = source.varints(4)
        prediction = inverse(numbers(source, planes, True).astype("f8"), levels).ravel() * (step / 16 * sixteenths)
        indices = numbers(source, planes, False).ravel()
    else:
        indices = tree(source, n, width).view(f"<i{width}")
    used = not is_wavelet, is_wavelet, levels[0], size, method == 2, method == 3, method == 4
    seen.update(("bounded", each) for each in itertools.compress(FEATURES, used))
    with np.errstate(all="ignore"):
        if method == 3:
            values = corrected(indices, step, prediction, lowest, highest, third)
        else:
            values = powers(indices, step, third) if method == 4 else indices * step + prediction
        values = np.where(values < lowest, lowest, np.where(values > highest, highest, values)).astype(f"<f{width}")
        values = values.astype(dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype)
    words = values.view(f"<u{dtype.itemsize}")
    words[flags] = exceptions
    return words


def corrected(indices, step, prediction, lowest, highest, reach):
    choices = [abs(prediction) < reach, ~(prediction >= lowest + reach), prediction > highest - reach]
    start = np.select(choices, [0.0, lowest, highest], prediction)
    values = start + indices * step
    crossed = [(values < 0) & (start > 0), (values > 0) & (start < 0)]
    return np.select(crossed, [np.minimum(values + step, 0.0), np.maximum(values - step, 0.0)], values)


def powers(indices, step, origin):
    octaves = np.clip((abs(indices.astype("f8")) + origin) * step, -1100, 1100)
    root = octaves - np.floor(octaves) + 1
    return np.where(indices, np.copysign(np.ldexp((root * root + 2) / 3, np.floor(octaves).astype(int)), indices), 0.0)


def inverse(values, levels):
    def low(axis, k):
        return slice(math.ceil(values.shape[axis] / 2 ** min(k, levels[axis])))

    passes = [(0, (low(0, k),)) for k in range(levels[0])]
    for k in range(max(levels[1:])):
        passes += [(axis, (slice(None), low(1, k), low(2, k))) for axis in (1, 2) if levels[axis] > k]
    for axis, part in reversed(passes):
        line = np.moveaxis(values[part], axis, 0)
        half = math.ceil(len(line) / 2)
        bands = line[:half] / 1.149604398860241, line[half:] * 1.149604398860241
        for number, factor in enumerate(LIFTS):
            target, other = bands[number % 2], bands[1 - number % 2]
            first = np.arange(len(target)) - 1 + number % 2
            target -= (other.take(first, 0, mode="clip") + other.take(first + 1, 0, mode="clip")) * factor
        line[0::2], line[1::2] = bands
    return values


def numbers(source, shape, has_parents):
    bits, found = Bits(*map(source.take, source.varints(2))), {}
    for z, y, x in np.ndindex(shape):

        def total_of(plane, *places, y=y, x=x):
            return sum(abs(found.get((plane, y + i, x + j), 0)) for i, j in places)

        near = total_of(z, (0, -1), (-1, 0))
        own = 4 * near + 2 * total_of(z, (-1, -1), (-1, 1), (0, -2), (-2, 0))
        own += total_of(z, (-1, -2), (-1, 2), (-2, -1), (-2, 1))
        other = 3 * total_of(z - 1, (0, 0)) + total_of(z - 1, (0, -1), (0, 1), (-1, 0), (1, 0))
        if has_parents and (y, x) != (0, 0):
            other += min(near + 2, abs(found[z, y // 2, x // 2]))
        total = min(own + other, 2**19)
        context = (total**2).bit_length(), (other > own) + (other > 0 if total < 24 else 4 * other > own)
        value = bits.bit((context, "zero")) and magnitude(bits, context)
        signs = (np.sign(found.get(place, 0)) for place in ((z, y, x - 1), (z, y - 1, x), (z - 1, y, x)))
        found[z, y, x] = -value if value and bits.bit(("sign", *signs)) else value
    return np.array(list(found.values())).reshape(shape)


def magnitude(bits, context):
    k = 0
    while k < 30 and bits.bit((context, "length", k)):
        k += 1
    value, left = 2 + bits.bit((context, "second", k)) if k else 1, k - 1
    while left > 0:
        count = min(left, 16)
        value, left = value * 2**count + bits.plain(count), left - count
    return value

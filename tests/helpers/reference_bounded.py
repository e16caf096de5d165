"""A slow decoder of the bounded codec that follows docs/bounded-format.md."""

import itertools
import math
import struct

import numpy as np
from reference_fractal import Bits

FEATURES = "lattice", "wavelet", "across planes", "exceptions"
LIFTS = 0.443506852043971, 0.882911075530934, -0.052980118572961, -1.586134342059924


def decode(source, shape, dtype, tree, seen):
    """`tree` takes a source, a count and a width, and gives words."""
    n, width = math.prod(shape), 8 if dtype.itemsize == 8 else 4
    _, step, method = struct.unpack("<ddB", source.take(17))
    flags, exceptions, prediction = np.zeros(n, bool), [], 0.0
    if size := source.varint():
        flags = tree(type(source)(source.take(size)), n, 1) != 0
        exceptions = tree(type(source)(source.take(source.varint())), int(flags.sum()), dtype.itemsize)
    levels = [0]
    if method:
        *outer, height, columns = [1, 1, 1] + [size for size in shape if size != 1]
        planes = math.prod(outer), height, columns
        sixteenths, *levels = source.varints(4)
        prediction = inverse(numbers(source, planes, True).astype("f8"), levels).ravel() * (step / 16 * sixteenths)
        indices = numbers(source, planes, False).ravel()
    else:
        indices = tree(source, n, width).view(f"<i{width}")
    seen.update(("bounded", each) for each in itertools.compress(FEATURES, (not method, method, levels[0], size)))
    with np.errstate(all="ignore"):
        values = (indices * step + prediction).astype(f"<f{width}")
        if dtype.itemsize == 2:
            values = values.astype("<f2") if dtype.kind == "f" else (values.view("<u4") >> 16).astype("<u2")
    words = values.view(f"<u{dtype.itemsize}")
    words[flags] = exceptions
    return words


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

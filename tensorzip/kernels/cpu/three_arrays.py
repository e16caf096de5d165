"""Fractal block coding (Jacquin, 1992), in the format of prtyspt/fractal-compression-opencl.

The three-array fractal codec: each 4x4 block is a scaled and offset block of the image at half size.
"""

import numpy as np

from tensorzip.kernels.language import (
    Pointer,
    convert,
    kernel,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    stack,
    store,
    where,
)

LANES = 32  # Domains tried at once: enough independent sums to hide the latency of an addition.


@kernel
def halve(image: Pointer, width: int, half: Pointer) -> None:
    """The mean of each 2x2 cell, rounded down."""
    for y in range(len(image) // (2 * width)):
        upper, lower, out = image + 2 * y * width, image + (2 * y + 1) * width, half + y * (width // 2)
        for x in range(width // 2):
            out[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) >> 2


@kernel
def update(codebook: Pointer, width: int, scales: Pointer, offsets: Pointer, indices: Pointer, image: Pointer) -> None:
    """One pass over whole rows of blocks. The caller has checked the indices, and that nothing overflows int32."""
    columns, pitch = width // 4, width // 2
    for i in range(len(scales) // columns):
        for j in range(columns):
            block = i * columns + j
            source = codebook + 4 * (indices[2 * block] * pitch + indices[2 * block + 1])
            target, scale, offset = image + 4 * (i * width + j), scales[block], offsets[block]
            for y in range(4):
                product = convert(load(source + y * pitch, 4), np.float32) * scale
                store(target + y * width, minimum(maximum(convert(product, np.int32) + offset, 0), 255))


@kernel
def search(ranges: Pointer, domains: Pointer, found: Pointer) -> None:
    """For each range of 16 floats, the domain that removes most of its squared error; on a tie, the earliest.

    `domains` is groups of 17 x LANES floats: 16 pixels with zero mean and unit length, then the greatest length that
    a scaled copy may have.
    """
    lanes = stack(LANES, np.int32)
    for lane in range(LANES):
        lanes[lane] = lane
    for block in range(len(found)):
        pixels = ranges + 16 * block
        best, winners = splat(-1, np.float32, LANES), splat(0, np.int32, LANES)
        for group in range(len(domains) // (17 * LANES)):
            rows = domains + group * 17 * LANES
            dot = load(rows, LANES) * pixels[0]
            for k in range(1, 16):
                dot += load(rows + k * LANES, LANES) * pixels[k]
            dot = maximum(dot, 0 - dot)
            length = minimum(dot, load(rows + 16 * LANES, LANES))
            gain = length * (dot + dot - length)
            winners, best = where(gain > best, splat(group, np.int32, LANES), winners), maximum(gain, best)
        numbers = winners * LANES + load(lanes, LANES)
        found[block] = reduce_min(where(best == reduce_max(best), numbers, 2**31 - 1))

"""Bitmap coding of sparse data, or null suppression, a common technique with no single source.

Words become a bitmap of those that are not the common value, and the list of those.
"""

from tensorzip.kernels.language import Pointer, kernel, load, splat, store, trailing_zeros


@kernel
def gather(words: Pointer, bitmap: Pointer, values: Pointer) -> None:
    """The bitmap is in 64-bit words."""
    count = 0
    for group in range(len(bitmap)):
        bits = bitmap[group]
        while bits:
            values[count] = words[64 * group + trailing_zeros(bits)]
            bits, count = bits & (bits - 1), count + 1


@kernel
def scatter(values: Pointer, bitmap: Pointer, common: int, words: Pointer) -> None:
    """The bitmap must have a bit for each value, and none past the last word."""
    count = 0
    for group in range(len(bitmap)):
        bits, target = bitmap[group], words + 64 * group
        if bits == -1:
            store(target, load(values + count, 64))
            count += 64
            continue
        if len(target) >= 64:
            store(target, splat(common, words, 64))
        else:
            for i in range(len(target)):
                target[i] = common
        while bits:
            target[trailing_zeros(bits)] = values[count]
            bits, count = bits & (bits - 1), count + 1

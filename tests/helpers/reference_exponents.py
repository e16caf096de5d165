"""The part of the reference decoder that reads the exponents codec."""

import numpy as np

FEATURES = "2 class bits", "3 class bits", "two long classes", "low halves", "low bitmaps", "patches", "tail", "blocks"


def decode(source, n, width, seen):
    (class_bits, short, low_bits), table = source.take(3), np.frombuffer(source.take(16), "u1")
    counts = [min(8192, n - n % 256 - first) for first in range(0, n - n % 256, 8192)]
    sizes, words = [(source.number(2), source.number(2)) for _ in counts], []

    def take(size, dtype="u1"):
        return np.frombuffer(source.take(size), dtype).astype(int)

    def bits(size):
        return np.unpackbits(take(size).astype("u1"), bitorder="little").astype(int)

    for count, (unary_bytes, patches) in zip(counts, sizes, strict=True):
        i, highs = np.arange(count), take(count)
        ranks = take(count // 4)[32 * (i // 128) + i % 32] >> 2 * (i // 32 % 4) & 3
        if class_bits == 3:
            ranks += 4 * (take(count // 8)[32 * (i // 256) + i % 32] >> i // 32 % 8 & 1)
        lows = take(2 * count, "<u2") if low_bits == 16 else sum(bits(count // 8) << 15 - k for k in range(low_bits))
        ranks[ranks >= short] += (np.diff(np.flatnonzero(bits(unary_bytes)), prepend=-1) - 1) * (2**class_bits - short)
        exponents = table[ranks].astype(int)
        for _ in range(patches):
            place = source.number(2)
            exponents[place] = source.number()
        words.append((highs >> 7 << 15 | exponents << 7 | highs & 127) << 8 * width - 16 | lows)
    used = class_bits == 2, class_bits == 3, short % 2 == 0, low_bits == 16, 0 < low_bits < 16
    used += any(patches for _, patches in sizes), n % 256, len(counts) > 1
    seen.update(("exponents", feature) for feature, is_used in zip(FEATURES, used, strict=True) if is_used)
    return np.concatenate([*words, take(n % 256 * width, f"<u{width}")]).astype(f"<u{width}")

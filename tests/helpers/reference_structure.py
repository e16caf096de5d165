"""The steps from 32 up, for the reference decoder. Each takes its parameters, n, w and a reader of the next child."""

import numpy as np
from reference_linear import unfold


def fields(source, n, width, child):
    found = [source.varints(2) for _ in range(source.varint())]
    rows = n * width // sum(kind % 16 * count for kind, count in found)
    columns = [
        child(rows * count, kind % 16).astype(f"{'<>'[kind // 16]}u{kind % 16}").view("u1").reshape(rows, -1)
        for kind, count in found
    ]
    return np.hstack(columns).ravel().view(f"<u{width}")


def signed(word, width):
    return (word + 2 ** (8 * width - 1)) % 2 ** (8 * width) - 2 ** (8 * width - 1)


def taps(source, n, width, child):
    span, near, count = source.varints(3)
    offsets, words = [*range(1, near + 1), *source.varints(count)], child().tolist()
    for start in range(0, n, span):
        shift, *weights = [source.number(2, signed=True) for _ in range(1 + len(offsets))]
        used = [(offset, weight << shift % 16) for offset, weight in zip(offsets, weights, strict=True) if weight]
        reach = max([near, *(offset for offset, _ in used)])
        for i in range(start, min(start + span, n)):
            first = start if near == 8 else 0
            before = words[i - 1] if i > first else 0
            seen = [(offset, weight) for offset, weight in used if offset > near or i - offset >= first]
            total = sum(weight * words[i - offset] for offset, weight in seen) - 2**14 * before if i >= reach else 0
            words[i] = (before + signed(total + 2**13, 8) // 2**14 + unfold(words[i])) % 2 ** (8 * width)
    return words


def slices(source, n, width, child):
    size = source.varint()
    words = [*child(size), *child(n - size)]
    for i in range(size, n):
        words[i] += words[i - size] + 2 ** (8 * width - 1)
    return words


def scaled(source, n, width, child):
    span = source.varint()
    lines = np.frombuffer(source.take(16 * -(-n // span)), "<f8").reshape(-1, 2).tolist()
    floats = [float(signed(word, width)) * lines[i // span][1] + lines[i // span][0] for i, word in enumerate(child())]
    with np.errstate(over="ignore"):
        return np.array(floats).astype(f"<f{width}").view(f"<u{width}").astype(object) + child()


def exceptions(source, n, width, child):
    count, words, end = source.varint(), child(), 0
    for gap, length, value in zip(child(count, 4), child(count, 4), child(count), strict=True):
        end += gap + length
        assert end <= n
        words[end - length : end] = value
    return words


def fixed(source, n, width, child):
    unit, mantissa, top, words = source.varint(), {4: 23, 8: 52}[width], 8 * width - 1, []
    stream, at = source.rest(), 0
    for integer in (signed(word, width) for word in child()):
        whole = max(integer, -1 - integer)
        count = mantissa + 1 - whole.bit_length() if whole else top
        low, at = int.from_bytes(stream[at // 8 :][:9], "little") >> at % 8 & 2**count - 1, at + count
        high = (whole << count) + (unit + mantissa - 1 - count << mantissa) if whole else 0
        words.append(high + low | (integer < 0) << top)
    assert len(stream) == -(-at // 8) + 16
    return words


STEPS = {32: fields, 33: taps, 34: slices, 35: scaled, 36: exceptions, 37: fixed}

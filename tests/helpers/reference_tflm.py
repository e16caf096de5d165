"""The codecs of TFLite Micro, for the reference decoder."""

import math

import numpy as np


def decode(codec, source, ancillary, shape, word):
    assert ancillary[:5] == bytes([codec - 7, 1, 0, 0, 1])
    return _CODECS[codec](np.unpackbits(np.frombuffer(source.rest(), "u1")), ancillary, shape, word)


def channel_of_each(shape, axis):
    return np.zeros(math.prod(shape), int) if axis is None else np.indices(shape)[axis].ravel()


def lut(bits, ancillary, shape, word):
    axis, width, stride = ancillary[5] >> 4, ancillary[5] & 7, ancillary[6]
    indices = bits[: math.prod(shape) * width].reshape(-1, width) @ (1 << np.arange(width)[::-1])
    return np.frombuffer(ancillary[16:], word)[channel_of_each(shape, None if axis == 15 else axis) * stride + indices]


def read_codes(ancillary):
    """The symbol of each code, which is a string of bits."""
    size, codes = 32 if ancillary[5] & 1 else 16, {}
    entries, tables = np.frombuffer(ancillary[16:], f"<u{size // 8}").tolist(), [("", 0, (ancillary[5] >> 4) + 1)]
    for prefix, start, width in tables:
        for j in range(2**width):
            (is_leaf, count), value = divmod(entries[start + j] >> size - 5, 16), entries[start + j] % 2 ** (size - 5)
            if is_leaf:
                codes[prefix + f"{j:0{width}b}"[:count]] = value
            else:
                tables.append((prefix + f"{j:0{width}b}", start + j + value, count + 1))
    return codes


def huffman(bits, ancillary, shape, word):
    codes, bits, symbols = read_codes(ancillary), iter(bits.tolist()), []
    for _ in range(math.prod(shape)):
        code = ""
        while code not in codes:
            code += str(next(bits))
        symbols.append(codes[code])
    return np.array(symbols).astype(word)


def pruning(bits, ancillary, shape, word):
    is_kept, body = bits[: math.prod(shape)] == 1, ancillary[16:]
    kept = np.frombuffer(body, word, is_kept.sum())
    axis, *points = body[kept.nbytes :] or (0, 0)
    values = np.array(points, word)[channel_of_each(shape, axis - 1 if axis else None)]
    values[is_kept] = kept
    return values


_CODECS = {7: lut, 8: huffman, 9: pruning}

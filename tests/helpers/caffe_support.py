"""Protocol buffers written by hand, so that the tests share no schema with the reader."""

import numpy as np


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def blob(array):
    shape = field(7, field(1, b"".join(map(varint, array.shape))))
    return field(8 if array.dtype == np.float64 else 5, array.tobytes()) + shape


def layer(name, kind, *blobs, more=b""):
    encoded = b"".join(field(7, one if isinstance(one, bytes) else blob(one)) for one in blobs)
    return field(100, field(1, name.encode()) + field(2, kind.encode()) + encoded + more)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)

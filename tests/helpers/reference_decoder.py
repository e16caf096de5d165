"""Frames as the reader in c/ decodes them. What it refuses is decoded here, slowly, by docs/format/.

That is the fractal codec, deltas, and the plug-in of the golden files. Neither decoder shares code with tensorzip.
"""

import functools
import itertools
import json
import math
import re
import struct
import zlib
from typing import NamedTuple

import c_reader
import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
import reference_fractal
import reference_lanes

FEATURES = "Sub filter", "attributes", "no chunks", "smaller boxes at the edges"
LEFT_TO_PYTHON = c_reader.Status.PLUG_IN, c_reader.Status.FRACTAL, c_reader.Status.DELTA


class Reader:
    def __init__(self, data):
        self.data, self.at = bytes(data), 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def rest(self):
        return self.take(len(self.data) - self.at)

    def number(self, size=1, signed=False):
        return int.from_bytes(self.take(size), "little", signed=signed)

    def varint(self):
        byte = self.number()
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def varints(self, count):
        return [self.varint() for _ in range(count)]

    def text(self):
        return self.take(self.varint()).decode()

    def checked_fields(self, start, crc):
        """A size, that many bytes, and the CRC of all from `start`."""
        fields = Reader(self.take(self.varint()))
        crc = zlib.crc32(self.data[start : self.at], crc % 2**32)
        assert crc == self.number(4)
        return fields, crc


class Frame(NamedTuple):
    tensor: np.ndarray
    words: np.ndarray  # The tensor's memory, with a last axis for the words of each element.
    attributes: dict
    boxes: list
    sizes: list  # Of the header, and then of each chunk.


def decode(data, seen=None):
    return read(data, seen).tensor


def read(data, seen=None, predict=None):
    """The set `seen` gets what the frame used: its features, and the numbers of its codecs, steps and run modes.

    For a delta, `predict` takes a chunk's number, box, shape, dtype and its text, and gives the predicted words.
    """
    seen, source = set() if seen is None else seen, Reader(data)
    assert source.take(5) == b"\x89TZF\x01"
    header, crc = source.checked_fields(0, 0)
    text, ndim = header.text(), header.varint()
    shape, chunk_shape, sub_axis = header.varints(ndim), header.varints(ndim), header.varint()
    attributes, sizes = json.loads(header.rest() or "{}"), [source.at]
    dtype = to_dtype(json.loads(text) if text.startswith("{") else text)
    width = word_size(text, dtype.itemsize)
    words = np.zeros([*shape, dtype.itemsize // width], f"{'>' if text.startswith('>') else '<'}u{width}")
    cuts = [[slice(i, i + step) for i in range(0, size, step)] for size, step in zip(shape, chunk_shape, strict=True)]
    boxes = list(itertools.product(*cuts)) if words.size else []
    chunks = []
    for number in range(len(boxes)):
        chunks.append(source.checked_fields(source.at, crc + number)[0])
        sizes.append(source.at - sum(sizes))
    assert not source.rest()
    try:
        words[...] = np.frombuffer(c_reader.decode(source.data, words.nbytes, seen), words.dtype).reshape(words.shape)
    except c_reader.RefusedError as refusal:
        if refusal.status not in LEFT_TO_PYTHON:
            raise
        for number, (box, chunk) in enumerate(zip(boxes, chunks, strict=True)):
            predicted = functools.partial(predict, number, box, words[box].shape, dtype, text) if predict else None
            found = chunk_words(chunk, words[box].shape, text, np.dtype(f"<u{width}"), seen, predicted)
            words[box] = found.cumsum(sub_axis - 1, found.dtype) if sub_axis else found
    uneven = [size % step for size, step in zip(shape, chunk_shape, strict=True)]
    used = sub_axis, attributes, not boxes, any(uneven)
    seen.update(("frame", feature) for feature in itertools.compress(FEATURES, used))
    return Frame(np.ndarray(shape, dtype, words), words, attributes, boxes, sizes)


def varints(*numbers):
    return b"".join(bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varints(n // 128) for n in numbers)


def chunk_by_c(chunk, shape, text, word, seen):
    """The chunk's words, which the C reader gets as a frame of their own."""
    box = shape[:-1]
    fields = varints(len(text.encode())) + text.encode() + varints(len(box), *box, *box, 0)
    header, chunk = b"\x89TZF\x01" + varints(len(fields)) + fields, varints(len(chunk)) + chunk
    crc = zlib.crc32(header)
    frame = header + struct.pack("<I", crc) + chunk + struct.pack("<I", zlib.crc32(chunk, crc))
    found = c_reader.decode(frame, math.prod(shape) * word.itemsize, seen)
    return np.frombuffer(found, word.newbyteorder(">" if text.startswith(">") else "<")).astype(word)


def chunk_words(source, shape, text, word, seen, predicted):
    """`shape` is the box's, and then the words in an element."""
    codec, ancillary_size = source.varints(2)
    name, ancillary = source.text() if codec == 0 else None, source.take(ancillary_size)
    seen.add(("codec", codec))
    values_crc = None
    if codec == 13:
        codec, values_crc = struct.unpack("<BI", ancillary)
    match codec:
        case 0:  # The plug-in of the golden files.
            assert name == "golden-xor"
            found = np.frombuffer(source.rest(), "u1") ^ ancillary[0]
        case 6:
            found = reference_fractal.decode(source, shape[:-1])
        case 10:
            found, method = predicted().view(word).ravel(), source.number()
            seen.add(("delta", method))
            if method == 1:
                found = found + chunk_by_c(varints(5, 0) + source.rest(), shape, text, word, seen)
            elif method == 2:
                found = reference_lanes.floats(source, found)
            elif method == 3:
                found = changed(source, found, seen)
        case _:
            return chunk_by_c(source.data, shape, text, word, seen).reshape(shape)
    assert not source.rest()
    assert values_crc in (None, zlib.crc32(found.tobytes()))
    return found.view(word).reshape(shape)


def changed(source, predicted, seen):
    count, dead = source.varint(), source.number()
    tokens = [run(source, count, seen) for _ in range(2)]
    raw, numbers = int.from_bytes(source.rest(), "little"), []
    for token in itertools.chain(*zip(*tokens, strict=True)):
        width = max(0, token // 4 - 1)
        raw, low = divmod(raw, 2**width)
        numbers.append((token - 4 * width) * 2**width + low)
    words, place = predicted.copy(), -1
    for gap, number in zip(numbers[::2], numbers[1::2], strict=True):
        place, move = place + gap + 1, (number + 1) // 2 if number % 2 else -(number + 2) // 2
        words[place] = (int(words[place]) + move * 2**dead) % 256**words.itemsize
    return words


def word_size(text, itemsize):
    letter = text[1] if re.fullmatch(r"[<>|].\d+", text) else None
    is_complex = letter == "c" or text.lstrip(">") in ("complex32", "bcomplex32")
    return {"S": 1, "U": 4}.get(letter, math.gcd(8, itemsize // 2 if is_complex else itemsize))


def to_dtype(described):
    if isinstance(described, str):
        return np.dtype(described[1:]).newbyteorder(">") if described[0] == ">" else np.dtype(described)
    if isinstance(described, list):
        return np.dtype((to_dtype(described[0]), tuple(described[1])))
    names, formats, offsets, titles = zip(*([*field, None][:4] for field in described["fields"]), strict=True)
    fields = {"names": names, "formats": [*map(to_dtype, formats)], "offsets": offsets, "titles": titles}
    return np.dtype(fields | {"itemsize": described["itemsize"]}, align=described["aligned"])


def run(source, n, seen):
    symbols, size = c_reader.read_run(source.data[source.at :], n, seen)
    source.take(size)
    return symbols

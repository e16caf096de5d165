"""A slow decoder of whole frames that follows docs/format/ and shares no code with tensorzip."""

import functools
import itertools
import json
import math
import re
import struct
import zlib
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
import reference_bounded
import reference_exponents
import reference_fractal
import reference_lanes
import reference_screen
import reference_structure
import reference_tflm
import reference_wavefront
import zstandard
from reference_lanes import frequencies, pop
from reference_linear import linear, median, unfold

FEATURES = "Sub filter", "attributes", "no chunks", "smaller boxes at the edges"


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
    for number, box in enumerate(boxes):
        chunk, _ = source.checked_fields(source.at, crc + number)
        sizes.append(source.at - sum(sizes))
        predicted = functools.partial(predict, number, box, words[box].shape, dtype, text) if predict else None
        found = chunk_words(chunk, words[box].shape, dtype, np.dtype(f"<u{width}"), seen, predicted)
        words[box] = found.cumsum(sub_axis - 1, found.dtype) if sub_axis else found
    assert not source.rest()
    uneven = [size % step for size, step in zip(shape, chunk_shape, strict=True)]
    used = sub_axis, attributes, not boxes, any(uneven)
    seen.update(("frame", feature) for feature in itertools.compress(FEATURES, used))
    return Frame(np.ndarray(shape, dtype, words), words, attributes, boxes, sizes)


def chunk_words(source, shape, dtype, word, seen, predicted):
    """`shape` is the box's, and then the words in an element."""
    codec, ancillary_size, n = source.varint(), source.varint(), math.prod(shape)
    name, ancillary = source.text() if codec == 0 else None, source.take(ancillary_size)
    seen.add(("codec", codec))
    values_crc = None
    if codec == 13:
        codec, values_crc = struct.unpack("<BI", ancillary)
    match codec:
        case 0:  # The plug-in of the golden files.
            assert name == "golden-xor"
            found = np.frombuffer(source.rest(), "u1") ^ ancillary[0]
        case 11:
            found = reference_exponents.decode(source, n, word.itemsize, seen)
        case 12:
            found = reference_bounded.decode(source, shape[:-1], dtype, functools.partial(tree, seen=seen), seen)
        case 1 | 2 | 3 | 4:
            found = np.frombuffer(plain(codec, source, n * word.itemsize, seen), "u1")
        case 5:
            found = tree(source, n, word.itemsize, seen)
        case 6:
            found = reference_fractal.decode(source, shape[:-1])
        case 7 | 8 | 9:
            found = reference_tflm.decode(codec, source, ancillary, shape[:-1], word)
        case 10:
            found, method = predicted().view(word).ravel(), source.number()
            seen.add(("delta", method))
            if method == 3:
                found = changed(source, found, seen)
            elif method:
                found = (
                    found + tree(source, n, word.itemsize, seen)
                    if method == 1
                    else reference_lanes.floats(source, found)
                )
    assert not source.rest()
    assert values_crc in (None, zlib.crc32(found.tobytes()))
    return found.view(word).reshape(shape)


def changed(source, predicted, seen):
    count, dead = source.varint(), source.number()
    tokens = [run(source.number(), source, count, seen).tolist() for _ in range(2)]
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


def plain(codec, source, size, seen):
    if codec != 4:
        return {1: bytes, 2: zlib.decompress, 3: zstandard.decompress}[codec](source.rest())
    width, bias, rotation = source.take(3)
    planes = np.stack([run(mode, source, size // width, seen) for mode in source.take(width)], axis=1)
    words = planes.view(f"<u{width}")
    return ((words >> rotation | words << -rotation % (8 * width)) - (bias << 8 * width - 8)).tobytes()


def unpack(data, n):
    return np.unpackbits(np.frombuffer(data, "u1"), count=n, bitorder="little")


def run(mode, source, n, seen):
    seen.add(("mode", mode))
    return np.array([lambda source, n: list(source.take(n)), bitmaps, huffman, rans][mode](source, n), "u1")


def bitmaps(source, n):
    mask, symbols = source.number(), np.full(n, source.number(), "u1")
    for bit in range(8):
        if mask >> bit & 1:
            symbols |= unpack(source.take(-(-n // 8)), n) << bit
    return symbols


def huffman(source, n):
    lengths, nibbles = [], []
    while sum(2.0**-length for length in lengths if length) < 1:
        nibbles = nibbles or list(divmod(source.number(), 16))
        nibble = nibbles.pop()
        lengths += [nibble] if nibble < 12 else [0] * (2, 8, 32, 128)[nibble - 12]
    codes, counter = {}, 0
    for length in range(11, 0, -1):
        for symbol in np.flatnonzero(np.array(lengths) == length):
            codes[f"{counter:0{length}b}"], counter = symbol, counter + 1
        counter //= 2
    streams, symbols = 6 * -(-n // 24576), []
    for j, size in enumerate([source.number(2) for _ in range(streams)]):
        code, end = "", min(n, (j + 1) * 8 * -(-n // (8 * streams)))
        for bit in "".join(f"{byte:08b}" for byte in source.take(size)):
            if (code := code + bit) in codes and len(symbols) < end:
                symbols.append(codes[code])
                code = ""
        assert len(symbols) == end
    assert source.number() == 0
    return symbols


def rans(source, n):
    slots, symbols = frequencies(source, 2**14), []
    for first in range(0, n, 65536):
        length, count = min(65536, n - first), source.varint()
        states, words = [source.number(8) for _ in range(4)], Reader(source.take(4 * count))
        for pair in range(length // 8 * 4):
            one, state = pop(states[pair % 4], slots)
            two, state = pop(state, slots)
            symbols += [one, two]
            states[pair % 4] = state if state >= 2**31 else state << 32 | words.number(4)
        assert not words.rest()
        symbols += source.take(length % 8)
    return symbols


def tree(source, n, width, seen):
    """A node and all below it, as n words. Sums are taken in Python's integers, and wrapped at the end."""
    step, fields, half = source.number(), Reader(source.take(source.varint())), 1 << 8 * width - 1
    seen.add(("step", step))

    def child(n=n, width=width):
        return tree(source, n, width, seen).astype(object)

    match step:
        case 1 | 3 | 4:
            words = np.frombuffer(plain(step, fields, n * width, seen), f"<u{width}")
        case 11:
            words = reference_exponents.decode(fields, n, width, seen)
        case 16:
            words = blocks(fields, n, seen)
        case 17:
            words = linear(fields, n, 2 * half)
        case 18:
            narrow, lowest, scale = fields.varints(3)
            words = lowest + scale * child(width=narrow)
        case 19:
            group, count = fields.varints(2)
            table = child(count * group).reshape(count, group)
            words = table[child(n // group, 1 if count <= 256 else 2).astype(int)]
        case 20:
            words = np.full(n, fields.varint(), object)
            marked = unpack(child(-(-n // 8), 1).astype("u1"), n) == 1
            words[marked] = child(int(marked.sum()))
        case 21:
            words = unpack(child(-(-n // 8), 1).astype("u1"), n)
        case 22:
            words = [3 * half - word if word > half else word for word in child()]
        case 23:
            centre = fields.varint()
            words = [centre + unfold(word) for word in child()]
        case 24:
            stride, words = fields.varint(), child()
            for i in range(stride, n):
                words[i] += words[i - stride]
        case 25:
            words = bins(fields, child(width=1))
        case 26:
            words = child().reshape(fields.varint(), -1).T
        case 27:
            words = child().reshape(-1, *fields.varints(2))
            words[:, 0] = (words[:, 0] + words[:, 1] + half) % (2 * half)
            words[:, 2] += (words[:, 0] + words[:, 1]) // 2 + half
        case 28:
            residuals = child().reshape(-1, *fields.varints(2))
            words = np.zeros(np.add(residuals.shape, (0, 1, 1)), object)  # Index -1 finds the zeros outside.
            for p, y, x in np.ndindex(residuals.shape):
                predicted = median(words[p, y, x - 1], words[p, y - 1, x], words[p, y - 1, x - 1])
                words[p, y, x] = (predicted + unfold(residuals[p, y, x])) % (2 * half)
            words = words[:, :-1, :-1]
        case 29:
            divisor = float(10 ** fields.varint())
            quotients = [float((word + half) % (2 * half) - half) / divisor for word in child()]
            words = np.array(quotients, f"<f{width}").view(f"<u{width}").astype(object) + child()
        case 30:
            words = reference_wavefront.decode(fields, n)
        case 31:
            words = reference_screen.decode(fields, n)
        case _:
            words = reference_structure.STEPS[step](fields, n, width, child)
    assert not fields.rest()
    return (np.array(words, object).reshape(n) % (2 * half)).astype(f"<u{width}")


def blocks(source, n, seen):
    columns, places = source.varint(), np.arange(n)
    across = -(-columns // 8)
    block = places // (8 * columns) * across + places % columns // 8
    classes = run(source.number(), source, -(-n // (8 * columns)) * across, seen).cumsum() % 32
    in_order, symbols = np.argsort(block, kind="stable"), np.zeros(n, "u1")
    for number in np.unique(classes[block]):
        members = in_order[classes[block[in_order]] == number]
        mode = source.number()
        symbols[members] = tuples(source, len(members), seen) if mode == 4 else run(mode, source, len(members), seen)
    return symbols


def tuples(source, n, seen):
    seen.add(("mode", 4))
    bits, count = source.number(), source.varint()
    packed = run(source.number(), source, n // 64 * 8 * bits, seen)
    escapes = iter(run(source.number(), source, count, seen) if count else [])
    symbols = (packed[:, None] >> np.arange(0, 8, bits)).ravel() % 2**bits
    return [next(escapes) if symbol == 2**bits - 1 else symbol for symbol in symbols] + list(escapes)


def bins(source, tokens):
    table, end = [], 0
    for _ in range(source.number() + 1):
        has_gap, bits = divmod(source.number(), 128)
        start = (-(-end // 2**bits) + (source.varint() if has_gap else 0)) << bits
        table.append((start, bits))
        end = start + 2**bits
    table += [(0, 0)] * (256 - len(table))
    offsets, words = source.number(-(-sum(table[token][1] for token in tokens) // 8)), []
    for start, bits in (table[token] for token in tokens):
        words.append(start + (offsets & 2**bits - 1))
        offsets >>= bits
    source.take(8)
    return words

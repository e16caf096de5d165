"""Frames of every codec, step and run mode, taken apart so that any field can change under a true checksum."""

import json
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from samples import every_step, field, photo
from support import noise, take_apart, weights

import tensorzip as tz
from fuzzing.cases import Seed
from fuzzing.mutations import Part, to_bytes
from tensorzip.codecs import HuffmanCompressor, LutCompressor, PruningCompressor, steps
from tensorzip.common import dtypes, wire
from tensorzip.tensor import frame
from tensorzip.tensor.encoding import Encoder, Options

_HEADER_PARTS, _CHUNK_PARTS = 5, 3


def split(data: bytes) -> list[Part]:
    """A chunk's sides are stored less the tensor's, so that a whole tensor stays one chunk when its shape changes."""
    header, chunks = take_apart(data)
    shortfall = tuple((size - step) % 2**64 for size, step in zip(header.shape, header.chunk_shape, strict=True))
    axis = () if header.sub_filter_axis is None else (header.sub_filter_axis + 1,)
    attributes = json.dumps(header.attributes) if header.attributes else ""
    parts = [dtypes.to_text(header.stored_dtype), header.shape, shortfall if any(shortfall) else (), axis, attributes]
    for chunk in chunks:
        parts += [(chunk.codec,), bytes(chunk.ancillary_data), bytes(chunk.encoded_data)]
    return parts


def pieces(parts: list[Any]) -> list[bytes]:
    """The header and each chunk."""
    dtype, shape, shortfall, axis, attributes = parts[:_HEADER_PARTS]
    chunk_shape = [(size - less) % 2**64 for size, less in zip(shape, shortfall + (0,) * len(shape), strict=False)]
    fields = _sized(to_bytes(dtype)) + wire.varints(len(shape), *shape, *chunk_shape, *(axis or (0,)))
    header = frame.MAGIC + bytes([frame.VERSION]) + _sized(fields + to_bytes(attributes))
    found, checksum = [_checked(header, 0)], zlib.crc32(header)
    for number, start in enumerate(range(_HEADER_PARTS, len(parts), _CHUNK_PARTS)):
        codec, ancillary, encoded = parts[start : start + _CHUNK_PARTS]
        found.append(_checked(_sized(wire.varints(*codec) + _sized(ancillary) + encoded), checksum + number))
    return found


def join(parts: list[Any]) -> bytes:
    return b"".join(pieces(parts))


def _sized(data: bytes) -> bytes:
    return wire.varints(len(data)) + data


def _checked(data: bytes, start: int) -> bytes:
    return data + zlib.crc32(data, start).to_bytes(4, "little")


def _seed(data: bytes) -> Seed:
    return Seed(split(data), join)


def _by_node(data: bytes) -> Seed:
    """A frame of one tree, with a part for each step and its parameters, so that these can change in length."""
    *lead, tree = split(data)
    nodes = [part for step, parameters in steps._read_nodes(tree) for part in ((step.number,), parameters)]
    return Seed(lead + nodes, partial(_join_nodes, len(lead)))


def _join_nodes(first: int, parts: list[Any]) -> bytes:
    nodes = zip(parts[first::2], parts[first + 1 :: 2], strict=True)
    return join([*parts[:first], b"".join(wire.varints(*step) + _sized(parameters) for step, parameters in nodes)])


def _in_chunks(array: np.ndarray, chunk_shape: tuple[int, ...], sub_filter: bool = False) -> bytes:
    """A frame of several chunks, far smaller than `compress` would cut."""
    encoder = Encoder(array, Options(sub_filter_axis=array.ndim - 1 if sub_filter else None))
    encoder.header = frame.Header(array.dtype, array.shape, chunk_shape, encoder.header.sub_filter_axis)
    return encoder.to_bytes(array)


def headers() -> Iterator[Seed]:
    inner = np.dtype([("x", ">f4"), ("y", "u1", (2, 3))], align=True)
    for dtype in ("?", ">i2", "c8", "M8[ns]", "S3", "U2", "bfloat16", inner, [(("title", "a"), inner, 2), ("b", "V3")]):
        yield _seed(tz.compress(noise((2, 3), dtype), apply_sub_filter=dtype == ">i2"))
    yield from map(_seed, [tz.compress(np.float32(1)), tz.compress(np.zeros((0, 3)))])
    yield from (_seed(_in_chunks(noise((5, 4), "u2"), (2, 3), sub_filter)) for sub_filter in (False, True))
    for mode in ("1", "P", "RGB", "I"):
        image = Image.fromarray(photo(3, 4)).quantize(4).convert(mode)
        image.info |= {"dpi": (72, 72), "icc_profile": b"icc", "transparency": 0}
        yield _seed(tz.compress(image))
    yield from (_seed(tz.compress(Image.new("L", (0, 3)))), Seed.whole(tz.compress(np.arange(3))))


def general_codecs() -> Iterator[Seed]:
    for codec in ("stored", "zlib", "zstd"):
        yield from (_seed(tz.compress(array, codec=codec)) for array in (weights(70), noise(900) % 3, photo(20, 20)))


def planes() -> Iterator[Seed]:
    rng = np.random.default_rng(0)
    arrays = [weights(2001, "bfloat16"), weights(700), weights(300, "f8"), noise(99) & 0x11, noise(50, "u2")]
    arrays += [np.zeros(40, "u4"), noise(999, "u8") >> noise(999) % 64, rng.geometric(0.95, 3001).astype("u1")]
    arrays += [weights(25_001, "bfloat16"), (noise(70_001) // 100) ** 3]  # More than one group of streams, or block.
    yield from (_seed(tz.compress(array, quality, codec="planes")) for array in arrays for quality in (0, 2))


def transforms() -> Iterator[Seed]:
    for _, data in every_step():
        yield from (_seed(data), _by_node(data), _by_node(data))


def bounded() -> Iterator[Seed]:
    holed = field((7, 20, 21), "f8")
    holed[1, 2:5] = np.nan
    for array in (holed, holed.astype("f2"), field((40, 50)), field(700)):
        yield from (_seed(tz.compress(array, quality, abs_error=0.01)) for quality in (1, 2))
        yield _seed(tz.compress(array, pointwise_error=0.02))


def tflite_micro() -> Iterator[Seed]:
    values = np.random.default_rng(0).laplace(0, 3, (3, 21))
    cases = [("i2", LutCompressor(None, 0)), ("i1", LutCompressor(7, 1)), ("f4", LutCompressor())]
    cases += [("i2", HuffmanCompressor()), ("i1", HuffmanCompressor())]
    cases += [("i2", PruningCompressor()), ("i1", PruningCompressor([1, 0, 2], 0)), ("i8", PruningCompressor())]
    yield from (_seed(tz.compress(values.astype(dtype), codec=codec)) for dtype, codec in cases)


def fractal() -> Iterator[Seed]:
    pixels = photo()[100:, 150:]
    images = [pixels[:70, :100, 0], pixels[:45, :67], pixels[:9, :5, 0], pixels[:16, :20].transpose(2, 0, 1)]
    yield from (_seed(tz.fractal.encode(image, bpp=2 if image.size > 999 else 20)) for image in images)

"""Images and structured arrays, a sweep over many of them, and frames that use every step of the format."""

import functools
import math
from pathlib import Path

import numpy as np
from golden.inputs import small_symbols
from PIL import Image
from support import PACKAGE, STEPS, assert_round_trip, noise, put_together, weights

import tensorzip as tz
from tensorzip.codecs import general
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.entropy import bins
from tensorzip.codecs.entropy import blocks as blocks_step
from tensorzip.codecs.images import channels as channels_step
from tensorzip.codecs.images import screen, wavefront
from tensorzip.codecs.prediction import difference, slices, taps
from tensorzip.codecs.prediction import median as median_step
from tensorzip.codecs.protocol import Chunk
from tensorzip.codecs.tree import Node
from tensorzip.codecs.values import dictionary, exceptions, fields, fixed_point, ranges, scaled, sparse, zigzag
from tensorzip.codecs.weights import planes
from tensorzip.tensor.frame import Header

_GOLDEN = Path(__file__).parents[1] / "golden"


@functools.cache
def _shipped_photo():
    with Image.open(PACKAGE / "data" / "chelsea.png") as image:
        return np.array(image)


def photo(height=300, width=451, channels=3, dtype="u1"):
    """The shipped photograph as HWC, cut or mirrored to size. With 16 bits, the lowest ones are noise."""
    pixels = _shipped_photo()
    pixels = np.pad(pixels, [(0, max(0, height - 300)), (0, max(0, width - 451)), (0, 0)], "symmetric")
    pixels = np.dstack([pixels, pixels[::-1, ::-1, 1]])[:height, :width, :channels].astype(dtype)
    return pixels if pixels.itemsize == 1 else pixels * 16 + noise(pixels.shape) % 16


def batch(count, side=32, channels=3, dtype="u1"):
    whole = photo(channels=channels, dtype=dtype)
    return np.stack([whole[7 * i : 7 * i + side, 11 * i : 11 * i + side] for i in range(count)])


def drawing(height=200, width=300):
    """Boxes and rows of lettering, in a dozen colours."""
    rng = np.random.default_rng(0)
    canvas, letters = np.zeros((height, width), "u1"), rng.integers(2, size=(20, 8, 6))
    for colour in range(2, 12):
        top, left = rng.integers(height), rng.integers(width)
        canvas[top : top + height // 4, left : left + width // 4] = colour
    for top in range(4, height - 8, 24):
        canvas[top : top + 8, : width // 6 * 6] = np.hstack(letters[rng.integers(20, size=width // 6)])
    return noise((12, 3))[canvas]


def screenshot(height, width, channels=3):
    """Lettering with soft edges on a plain ground, and a small photograph."""
    rng = np.random.default_rng(0)
    ink, letters = np.zeros((height, width, 1)), np.pad(rng.integers(-9, 16, (12, 7, 5)), [(0, 0), (0, 0), (0, 3)])
    for top in range(3, height - 7, 16):
        line = np.hstack(letters[rng.integers(12, size=rng.integers(1, width // 8))])
        ink[top : top + 7, : line.shape[1], 0] = line.clip(0) / 15
    pixels = (250 - ink * [230, 200, 90, 40][:channels]).astype("u1")
    pixels[-20:, -30:] = photo(20, 30, channels)
    return pixels


def sound(length, channels):
    """Noise through a resonance."""
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 10, (length, channels)), axis=0)
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(length))[:, None]
    filtered = spectrum / (1 - 1.5 * delay + 0.98 * delay**2) / (1 - 1.9 * delay + 0.95 * delay**2)
    return np.fft.irfft(filtered, length, axis=0).round().astype("i2")


def waves(dtype, height=70, width=90):
    y, x = np.mgrid[:height, :width]
    return (np.sin(x / 5) * np.cos(y / 7) + np.random.default_rng(0).normal(0, 1e-4, x.shape)).astype(dtype)


def _extremes(bits):
    """The ends of the integers, signed or not, which are also -0.0 and NaNs with payloads; and the infinities."""
    top, infinity = 1 << bits - 1, {8: 0x78, 16: 0x7C00, 32: 0xFF << 23, 64: 0x7FF << 52}[bits]
    return np.array([0, 1, top - 1, top, top + 1, 2 * top - 1, infinity, top | infinity, infinity + 1], "u8")


def _any(rng, size):
    return rng.integers(2**64, size=size, dtype="u8")


def _field(rng, shape, bits):
    field = rng.integers(-2, 3, shape)
    for axis in range(len(shape))[-3:]:
        field = field.cumsum(axis)
    return field


def _decimals(rng, shape, bits):
    floats = rng.normal(0, 10.0 ** rng.integers(4), shape).round(rng.integers(5))
    return floats.view("u8") if bits == 64 else floats.astype("f4").view("u4")


def _columns(rng, shape, bits):
    """Each place along the last two axes has a level of its own."""
    return _any(rng, shape[-2:]) + _any(rng, shape) % 5


# Each takes a generator, a shape and a word's bits, and gives integers to cut down to such words.
STRUCTURES = {
    "noise": lambda rng, shape, bits: _any(rng, shape),
    "constant": lambda rng, shape, bits: np.full(shape, rng.choice(_extremes(bits))),
    "extremes": lambda rng, shape, bits: rng.choice(_extremes(bits), shape),
    "two extremes": lambda rng, shape, bits: rng.choice(rng.choice(_extremes(bits), 2), shape),
    "binary": lambda rng, shape, bits: rng.random(shape) < rng.choice([0.01, 0.5]),
    "few": lambda rng, shape, bits: rng.choice(_any(rng, rng.choice([3, 256, 257, 2000])), shape),
    "small": lambda rng, shape, bits: rng.integers(-9, 2 ** rng.integers(1, bits - 1), shape),
    "multiples": lambda rng, shape, bits: _any(rng, shape) % 200 * (_any(rng, 1) >> 72 - bits | 2),
    "magnitudes": lambda rng, shape, bits: _any(rng, shape) >> _any(rng, shape) % 64,
    "sparse": lambda rng, shape, bits: _any(rng, shape) * (rng.random(shape) < rng.choice([0.002, 0.1, 0.6])),
    "sorted": lambda rng, shape, bits: np.sort(_any(rng, math.prod(shape)) >> 64 - bits).reshape(shape),
    "walk": lambda rng, shape, bits: rng.integers(-3, 4, shape).cumsum().reshape(shape),
    "cubic": lambda rng, shape, bits: np.arange(math.prod(shape)).reshape(shape) ** 3,
    "field": _field,
    "decimals": _decimals,
    "columns": _columns,
    "repeats": lambda rng, shape, bits: np.resize(_any(rng, rng.integers(2, 90)), shape),
}
DTYPES = ["?", "u1", "i1", "u2", ">i2", "i4", ">u4", "i8", "u8", "f2", "bfloat16", "f4", ">f4", "f8", "float8_e4m3fn"]
DTYPES += ["c8", ">c16", "M8[ns]", ">m8[s]", "S3", "U2", "g", [("a", "u1"), ("b", ">f4")], [("a", "i8"), ("b", "f8")]]
# Their words have exponents, but are not floats that NumPy knows. Older releases of ml_dtypes lack them.
DTYPES += [name for name in ("complex32", "bcomplex32") if name in np.sctypeDict]
SHAPES = [(25,), (63,), (64,), (1001,), (20_000,), (1, 300), (300, 1), (2, 77), (77, 2), (4, 17), (600, 5)]
SHAPES += [(33, 47), (91, 93), (9, 11, 3), (4, 8, 9), (40, 41, 2), (3, 92, 90), (5, 6, 7)]
SHAPES += [(2, 9, 8, 4), (3, 2, 17, 8), (2, 3, 1, 4, 5)]


def structured(rng, structure, shape, dtype):
    dtype = np.dtype(dtype)
    width = math.gcd(dtype.itemsize // (2 if dtype.kind == "c" else 1), 4 if dtype.kind == "U" else 8)
    words = STRUCTURES[structure](rng, (*shape, dtype.itemsize // width), 8 * width).astype("u8")
    if rng.random() < 0.4:  # Moves the structure to where it wraps, or changes sign.
        words += rng.choice(_extremes(8 * width))
    if rng.random() < 0.3:  # Too few for a sample to see.
        words.flat[rng.integers(words.size, size=3)] = rng.choice(_extremes(8 * width), 3)
    return words.astype(f"{dtype.str[0]}u{width}").view(dtype).reshape(shape)


def sweep(structure, count, seed=0):
    """Round trips of one kind of structure, in every dtype in turn."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        shape, dtype = SHAPES[rng.integers(len(SHAPES))], DTYPES[number % len(DTYPES)]
        array = structured(rng, structure, shape, dtype)
        options = {"quality": int(rng.integers(3)), "apply_sub_filter": rng.random() < 0.25}
        options["axis"] = int(rng.integers(len(shape)))
        if len(shape) in (3, 4) and rng.random() < 0.3:
            options["layout"] = "N" * (len(shape) - 3) + ("HWC", "CHW")[rng.integers(2)]
        try:
            assert len(assert_round_trip(array, **options)) <= array.nbytes + 128
        except Exception as error:
            error.add_note(f"case {number} of {structure!r}: {dtype}, {shape}, {options}")
            raise


def frame_of(array, tree):
    """The array as one flat chunk of the transforms codec."""
    header = Header(array.dtype, (array.size,), (array.size,))
    return put_together(header, [Chunk(5, b"".join(tree.pieces()), b"")])


def _stored(words):
    return Node(STEPS["stored"], words.tobytes())


def _planes(words, quality=2):
    return Node(STEPS["planes"], planes.encode(words, quality))


def _dictionary(words, group):
    entries, indices = dictionary.find(words, group, 1000)
    return dictionary.encode(words, group, entries, indices, entries, _stored, _planes)


def every_step():
    """Pairs of a flat array and its frame. The trees are spelt out, so that no tuning of the search drops a step."""
    rng = np.random.default_rng(0)
    quick_blocks, blocks = (functools.partial(blocks_step.encode, quality=quality) for quality in (1, 2))

    def picture(pixels):
        median = functools.partial(median_step.encode, encode_child=blocks if pixels.itemsize == 1 else _planes)
        return channels_step.encode(pixels, lambda planes: channels_step.encode_colour(planes[None], median))

    def as_planes(images):
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))

    cases = [
        (photo(67, 61), picture),
        (photo(19, 9, 4, "u2"), picture),
        (as_planes(batch(2, 9, 4)), wavefront.encode),
        (as_planes(photo(21, 37, 3, "u2")[None]), wavefront.encode),
        (noise((1, 2, 8, 8), "u2"), wavefront.encode),
        (noise(1003) // 60, blocks),
        (small_symbols(), quick_blocks),
        (noise(40) % 3, general.ZSTD.node),
        (screenshot(30, 60), lambda words: screen.leaf(words, 3, 60, 9999)),
        (screenshot(30, 40, 1), lambda words: screen.leaf(words, 1, 40, 9999)),
        (noise(777) % 2, lambda words: sparse.encode_bits(words, _stored)),
        (drawing(24, 30), lambda words: _dictionary(words, 3)),
        (rng.choice(noise(300, "u8"), 2000), lambda words: _dictionary(words, 1)),
        (noise(501, "u4") % 200 * 7 - 50, lambda words: ranges.encode(words, -50, 7, 199, _planes)),
        (noise(90, "u2") // 3 * 3, lambda words: ranges.encode(words, 0, 3, 21845, _stored)),
        (np.where(noise(1001) < 30, noise(1001, "u4"), 5), lambda words: sparse.encode(words, 5, _planes, _planes)),
        (weights(3000).view("u4"), lambda words: zigzag.encode_order(words, lambda signed: _planes(signed.view("f4")))),
        (weights(8500, "bfloat16"), lambda floats: Search.at(1).encode(floats)),
        (weights(2100), lambda floats: Search.at(0).encode(floats)),
        (weights(2100, "f2").astype("f4"), lambda floats: Search.at(1).encode(floats)),
        (noise(9001) & 0x11, lambda words: _planes(words, 0)),
        (rng.geometric(0.5, 25_001).astype("u1"), lambda words: _planes(words, 0)),
        (rng.geometric(0.95, 66_003).astype("u1"), _planes),
    ]
    record = fields.of_record(np.dtype([("a", ">u2"), ("b", "u1", (3,)), ("c", "f8")], align=True))
    cases += [(noise(60, "u4"), lambda words: fields.split(words, record, _stored))]
    for width in (1, 2, 4, 8):
        words = structured(rng, "field", (3, 11, 19), f"u{width}")
        cases += [(words, lambda words: slices.encode(words, _stored))]
        for shape in (3, 11, 19), (3, 1, 209):
            stencil = taps.stencil(*shape, True)._replace(span=256)
            cases += [(words, functools.partial(taps.predict, taps=stencil, batches=1, encode_child=_stored))]
    for dtype in "u1", "u2":  # Long enough for spans to be decoded in lanes, with and without far taps.
        tones = (np.sin(np.arange(2700) / [[3], [2.9]]) + 1) * 0.4 * np.iinfo(dtype).max + noise((2, 2700)) % 3
        stencil = taps.stencil(2, 1, 2700, False)._replace(span=256)
        cases += [(tones.astype(dtype), functools.partial(taps.predict, taps=stencil, batches=1, encode_child=_stored))]
    for dtype in "f4", "f8":
        lines = scaled.Lattice(60, np.array([0.3, 0.01, -7, 2**-9]))
        cases += [
            (
                weights(99, dtype),
                lambda floats: scaled.encode(floats, scaled.Lattice.decimal(99, 2), _stored, _stored),
            ),
            (weights(99, dtype), lambda floats, lines=lines: scaled.encode(floats, lines, _stored, _stored)),
            (waves(dtype, 64, 65), lambda floats: fixed_point.encode(floats, _planes)),
        ]
    for width in (2, 4, 8):
        words = structured(rng, "magnitudes", (303,), f"u{width}")
        cases += [
            (words, lambda words: bins.encode(words, _planes)),
            (words, lambda words: exceptions.encode(words, np.array([0, 1, 7, 302]), _stored, _stored)),
            (words, lambda words: difference.encode(words, 7, lambda rest: zigzag.encode(rest, -3, _stored))),
            (words, lambda words: median_step.encode(words.reshape(1, 101, 3), _stored)),
        ]
    frames = [(array.ravel(), frame_of(array, encode(array))) for array, encode in cases]
    no_longer_written = [(_GOLDEN / f"step-linear-{dtype}.frame").read_bytes() for dtype in ("uint8", "uint16")]
    return frames + [(tz.decompress(data), data) for data in no_longer_written]


def field(shape, dtype="f4"):
    """Smooth waves between about -2 and 2."""
    places = np.indices(np.empty(shape).shape)
    slant = sum(((axis + 1) * along for axis, along in enumerate(places)), np.ones(shape))
    return np.asarray(np.sin(slant / 29) + np.cos(sum(places**2, 1) ** 0.5 / 11), dtype)

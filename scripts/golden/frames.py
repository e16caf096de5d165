"""Frames of every codec, step, mode and dtype."""

from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
from PIL import Image

import tensorzip as tz
from golden.inputs import (
    Case,
    Cases,
    in_small_chunks,
    make_field,
    make_noise,
    make_photo,
    make_records,
    make_weights,
    seeded,
    small_symbols,
)
from tensorzip.codecs import steps
from tensorzip.codecs.entropy import blocks
from tensorzip.common.dtypes import Array
from tensorzip.tensor import frame


class Xor:
    """A plug-in with ancillary data."""

    name = "golden-xor"

    def compress(self, array: Array) -> tz.codecs.CompressionResult:
        return tz.codecs.CompressionResult(array.ravel().view("u1") ^ 0x5A, b"\x5a")

    def decompress(self, result: tz.codecs.CompressionResult, out: Array) -> None:
        out.ravel().view("u1")[:] = np.frombuffer(result.encoded_data, "u1") ^ result.ancillary_data[0]


def _frame(tensor: Any, *args: Any, **options: Any) -> Case:
    return Case(tz.compress(tensor, *args, **options), {"tensor": tensor})


def _codecs() -> Cases:
    counts = seeded().poisson(3, (20, 31)).astype("i2")
    for codec in ("stored", "zlib", "zstd", "planes", "transforms"):
        yield f"codec-{codec}", _frame(counts, codec=codec)
    yield "codec-plug-in", _frame(counts[:3], codec=Xor())


def _microcontroller_codecs() -> Cases:
    weights, small = make_weights((6, 50)), seeded().laplace(0, 4, (6, 50)).astype("i1")
    yield "codec-lut", _frame(small // 4, codec="lut")
    for name, axis in ("first", 0), ("last", -1):
        binned = tz.bin_weights(weights, 2, axis=axis)
        yield f"codec-lut-{name}-axis", _frame(binned, codec=tz.codecs.LutCompressor(axis=axis))
    yield "codec-huffman-int8", _frame(small, codec="huffman")
    yield "codec-huffman-int16", _frame(small.astype("i2") * 301, codec="huffman")
    yield "codec-huffman-one-symbol", _frame(np.full(9, -3, "i1"), codec="huffman")
    yield "codec-pruning", _frame(tz.prune_weights(weights, 0.8), codec="pruning")
    yield "codec-pruning-zero-point", _frame(small // 8 + 5, codec=tz.codecs.PruningCompressor(5))
    points = np.arange(-3, 3, dtype="i1")
    yield "codec-pruning-channels", _frame(small // 8 + points[:, None], codec=tz.codecs.PruningCompressor(points, 0))


def _fractals() -> Cases:
    """They are lossy, so what they must give is what they gave when they were written."""
    pictures = {
        "grey": (make_photo(70, 93)[..., 1], 0.6),
        "grey-filtered": (make_photo(134, 141)[..., 1], 0.7),
        "colour": (make_photo(61, 75), 1.0),
        "colour-filtered": (make_photo(67, 75), 3.0),
        "chw": (make_photo(45, 50).transpose(2, 0, 1), 1.5),
    }
    for name, (pixels, bpp) in pictures.items():
        data = tz.fractal.encode(pixels, bpp=bpp)
        yield f"codec-fractal-{name}", Case(data, {"tensor": tz.fractal.decode(data)})


def _bounded() -> Cases:
    """Lossy too."""
    waves = np.sin(np.add.outer(np.arange(7) / 9, np.hypot(*np.ogrid[:23, :30]) / 7))
    waves[2, 3:5, 4:9], waves[0, 0, 0] = np.nan, np.inf
    for dtype, quality in ("float16", 1), ("bfloat16", 0), ("float32", 1), ("float64", 1), ("float32", 2):
        data = tz.compress(waves.astype(dtype), quality, abs_error=0.02)
        yield f"codec-bounded-{dtype}-quality-{quality}", Case(data, {"tensor": tz.decompress(data)})
    data = tz.compress(np.sin(np.hypot(*np.ogrid[:61, :50]) / 9) + 1e4, 2, abs_error=0.004)
    yield "codec-bounded-float64-plane", Case(data, {"tensor": tz.decompress(data)})


def _subnormals() -> Cases:
    """A reader that flushed subnormal numbers to zero would get these wrong."""
    yield "subnormal-scaled", _frame((seeded().integers(9000, size=600) * 37 * 2.0**-149).astype("f4"), 2)
    waves = (np.sin(np.hypot(*np.ogrid[:61, :50]) / 9) * 1e-39).astype("f4")
    for name, quality in ("lattice", 1), ("wavelet", 2):
        data = tz.compress(waves, quality, rel_error=0.004)
        yield f"subnormal-{name}", Case(data, {"tensor": tz.decompress(data)})


def _checked() -> Cases:
    yield "codec-checked-decimal", _frame(np.round(make_weights(700, "f8"), 4), 2)


def _within_extremes() -> Cases:
    """Zeros, both signs, a plateau at the top and markers."""
    waves = np.minimum(np.sin(np.add.outer(np.arange(3) / 9, np.hypot(*np.ogrid[:43, :40]) / 9)), 0.9)
    waves[:, :4], waves[2, 8:10, 4:9], waves[0, 9, 0] = 0, -9999, np.nan
    cases = [("float32", 1, "abs_error"), ("float64", 2, "abs_error"), ("bfloat16", 1, "abs_error")]
    cases += [(dtype, 1, "pointwise_error") for dtype in ("float16", "bfloat16", "float32", "float64")]
    for dtype, quality, kind in cases:
        data = tz.compress(waves.astype(dtype), quality, **{kind: 0.004 if quality == 2 else 0.05})
        yield f"codec-{kind.replace('_', '-')}-{dtype}", Case(data, {"tensor": tz.decompress(data)})


def _qualities() -> Cases:
    for quality in range(3):
        yield f"quality-{quality}-bfloat16", _frame(make_weights((40, 51), "bfloat16"), quality)
        yield f"quality-{quality}-float32", _frame(make_weights((30, 41)), quality)
        yield f"quality-{quality}-float64", _frame(make_weights(401, "f8"), quality)
        yield f"quality-{quality}-photo", _frame(make_photo(43, 45), quality)


def _exponents() -> Cases:
    far, scales = make_weights(8500, "bfloat16"), np.repeat(np.float32([1, 2, 4]), 700)
    far[[7, 8200]] = 0, 1e9
    yield "exponents-blocks", _frame(far)
    yield "exponents-quality-0", _frame(make_weights(2048), 0)
    yield "exponents-halves", _frame((make_weights(2100) * scales).astype("f2").astype("f4"))
    yield "exponents-in-a-tree", _frame(make_weights(2100, "bfloat16"), codec="transforms")


def _screen(channels: int) -> Array:
    """Scraps of a photograph, each of them several times, on a plain ground."""
    photo, pixels = np.tile(make_photo(30, 40), 2)[..., :channels], np.full((96, 300, channels), 240, "u1")
    for top, left, scrap in seeded().integers((88, 293, 4), size=(60, 3)):
        pixels[top : top + 8, left : left + 7] = photo[7 * scrap : 7 * scrap + 8, :7]
    pixels[-16:, -24:] = photo[:16, 16:40]
    return pixels


def _steps() -> Cases:
    """Each is data for which the search took that step."""
    rng, wide = seeded(), make_noise((600,), "u4")
    waves = np.sin(np.hypot(*np.mgrid[:200, :41]) / 60)
    arrays = {
        "blocks": make_photo(91, 85)[..., 0],
        "wavefront-uint8": make_photo(91, 93),
        "wavefront-uint16": make_field(91, 93, "u2"),
        "wavefront-16-bits-and-narrow": (waves * 32_000 + 32_500).astype("u2") + make_noise(waves.shape, "u1") // 32,
        "range": rng.integers(-50, 50, 500) * 7,
        "dictionary": rng.choice(wide[:16], 1000),
        "dictionary-two-byte-indices": rng.choice(make_noise((300,), "u8"), 2000),
        "dictionary-pixels": make_photo(40, 41) // 64 * 85,
        "sparse": np.where(rng.random(600) < 0.05, wide, 7),
        "bits": rng.random(2001) < 0.5,
        "order": np.sin(np.arange(700) / 90).astype("f4"),
        "difference-and-fold": rng.integers(-300, 400, 1001).cumsum(),
        "bins-uint16": make_noise((600,), "u2") >> wide.astype("u1") % 16,
        "bins-uint64": rng.integers(2**64, size=300, dtype="u8") >> wide[:300] % 40,
        "channels-and-colour-uint16": make_photo(21, 23).astype("u2") * 4 + make_noise((21, 23, 3), "u1") // 64,
        "median-uint32": make_field(24, 27, "u4") % 1000 + make_photo(24, 27)[..., 0].astype("u4") * 2**12,
        "decimal-float32": rng.uniform(-100, 100, 500).round(2).astype("f4"),
        "decimal-float64": rng.uniform(0, 1000, 500).round(2) * 3,
        **{f"screen-{channels}-channels": _screen(channels) for channels in (2, 3, 4)},
        "zstd": np.resize(make_noise((40,), "u1"), 900).astype("i8") - 99,
        "stored": rng.choice(make_noise((3,), "u8"), 300),
    }
    for name, array in arrays.items():
        yield f"step-{name}", _frame(array, 2)
    yield from _steps_for_structure()
    yield "step-fields", _frame(make_records(200))


def _steps_for_structure() -> Cases:
    (y, x), time, frames = np.mgrid[:64, :66], np.arange(4200), np.stack([make_photo(24, 25)] * 3)
    frames, holed = frames + make_noise(frames.shape, "u1") // 128, make_field(30, 31, "u1").astype("i4")
    holed[0, 0] = holed[9, 3:20] = -(2**31)
    waves = np.sin(x / 5) * np.cos(y / 7) + seeded().normal(0, 1e-4, x.shape)
    arrays = {
        "taps-signal": (9000 * np.sin(time / 3) + 5000 * np.sin(time / 1.3)).astype("i2"),
        "taps-planes": (1e6 * (waves + waves.T[:64, :1])[None] * [[[1]], [[0.7]]]).astype("i4"),
        "slices": frames,
        "scaled-float32": (seeded().integers(9000, size=600) * 0.0371 - 230.37).astype("f4"),
        "scaled-float64": np.linspace(0, 1, 700),
        "exceptions": holed,
        "fixed-float32": waves.astype("f4"),
        "fixed-float64": waves,
    }
    for name, array in arrays.items():
        yield f"step-{name}", _frame(array, 2)


def _runs() -> Cases:
    """The Huffman and rANS runs are long enough for a second set of streams and a second block."""
    yield "run-raw", _frame(make_noise((99,), "u1"), codec="planes")
    yield "run-bitmaps", _frame(make_noise((1001,), "u1") & 0x11 | 0x40, codec="planes")
    yield "run-huffman", _frame((seeded().geometric(0.5, 25_001) ** 2 % 251).astype("u1"), 0, codec="planes")
    yield "run-rans", _frame(seeded().geometric(0.95, 66_003).astype("u1") * 9, 2, codec="planes")
    symbols = small_symbols()
    data, transforms = steps.serialize(blocks.encode(symbols, 1), symbols), 5
    header = frame.Header(symbols.dtype, symbols.shape, symbols.shape)
    yield (
        "run-tuples",
        Case(frame.to_bytes(header, lambda *_: frame.Chunk(transforms, data, b"")), {"tensor": symbols}),
    )


def _headers() -> Cases:
    field = make_field(41, 37, "u2")
    yield "sub-filter", _frame(field, 1, True)
    yield "sub-filter-chunks", in_small_chunks(lambda: _frame(field.astype(">i4"), 1, True, axis=0))
    yield "sub-filter-complex", _frame(field[:9, :9].astype("c8") * (1 + 2j), 1, True)
    yield "chunks", in_small_chunks(lambda: _frame(make_weights((2, 301))))
    yield "shape-0-d", _frame(np.array(2.5))
    yield "shape-empty", _frame(np.ones((3, 0, 2), "f4"))


def _dtypes() -> Cases:
    """Under the Sub filter, the size of a word and its byte order both show."""
    padded = np.dtype([(("a title", "a"), "u1"), ("b", ">f4", (2,)), ("c", [("d", "bfloat16")])], align=True)
    plain = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64", "complex64", "complex128"]
    named = {name: np.dtype(name) for name in [*plain, "bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"]}
    named |= {"bytes": np.dtype("S4"), "unicode": np.dtype("U2"), "void": np.dtype("V6")}
    named |= {"datetime": np.dtype("M8[ns]"), "timedelta": np.dtype("m8[10s]")}
    named |= {"record": np.dtype([("x", "f4"), ("y", "u1", (3,))]), "record-padded": padded}
    for name in ("int32", "float64", "complex64", "bfloat16", "unicode", "datetime"):
        named[f"{name}-big-endian"] = named[name].newbyteorder(">")
    for name, dtype in named.items():
        yield f"dtype-{name}", _frame(make_noise((3, 5), dtype), 1, True)


def _pillow_images() -> Cases:
    colour = Image.fromarray(make_photo(12, 16))
    paletted = colour.quantize(5)
    paletted.info = {"transparency": b"\0\x80\xff\xff\xff"}
    colour.info = {
        "transparency": (1, 2, 3),
        "icc_profile": b"\xff icc",
        "exif": b"Exif",
        "gamma": 0.5,
        "dpi": (72, 96),
    }
    yield "pillow-rgb", _frame(colour)
    yield "pillow-palette", _frame(paletted)
    yield "pillow-bilevel", _frame(Image.fromarray(make_photo(12, 16)[..., 0] > 120))


def all_frames() -> dict[str, Case]:
    """By file name."""
    codecs = (
        _codecs,
        _microcontroller_codecs,
        _fractals,
        _bounded,
        _subnormals,
        _checked,
        _within_extremes,
        _qualities,
        _exponents,
    )
    makers = *codecs, _steps, _runs, _headers, _dtypes, _pillow_images
    return {f"{name}.frame": case for make in makers for name, case in make()}

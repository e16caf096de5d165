"""What each file in tests/golden was made from. To cover something new, add a case here and run add_golden.py."""

import argparse
import collections
import io
import math
import pathlib
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
import safetensors.numpy
from PIL import Image

import tensorzip as tz
from tensorzip.codecs import delta
from tensorzip.common.dtypes import Array
from tensorzip.files import pack
from tensorzip.tensor import encoding

Tensors = dict[str, Any]


class Case(NamedTuple):
    """A file's bytes, and what reading them must give. A frame's one tensor is called "tensor"."""

    data: bytes
    tensors: Tensors
    metadata: dict[str, Any] | None = None
    base: str | None = None  # The golden file that it is a delta of.
    file: bytes | None = None  # What was packed.
    folder: dict[str, bytes | None] | None = None  # Or, by path, each file's bytes and None for each folder.


Cases = Iterator[tuple[str, Case]]


class Xor:
    """A plug-in with ancillary data."""

    name = "golden-xor"

    def compress(self, array: Array) -> tz.codecs.CompressionResult:
        return tz.codecs.CompressionResult(array.ravel().view("u1") ^ 0x5A, b"\x5a")

    def decompress(self, result: tz.codecs.CompressionResult, out: Array) -> None:
        out.ravel().view("u1")[:] = np.frombuffer(result.encoded_data, "u1") ^ result.ancillary_data[0]


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _noise(shape: tuple[int, ...], dtype: Any) -> Array:
    return np.frombuffer(_rng().bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def _weights(shape: int | tuple[int, ...], dtype: str = "f4") -> Array:
    return _rng().normal(0, 0.02, shape).astype(dtype)


def _photo(height: int, width: int) -> Array:
    with Image.open(Path(tz.__file__).parent / "data" / "chelsea.png") as image:
        return np.array(image)[70 : 70 + height, 120 : 120 + width].copy()


def _field(height: int, width: int, dtype: str) -> Array:
    y, x = np.mgrid[:height, :width]
    peak = 2.0 ** (6 * np.dtype(dtype).itemsize)
    return (peak * (1 + np.sin(x / 30) * np.cos(y / 20)) + _rng().uniform(0, 4, x.shape)).astype(dtype)


def _records(count: int) -> Array:
    rows = np.zeros(count, np.dtype([("time", ">i8"), ("flag", "u1"), ("place", "f4", (3,))], align=True))
    rows["time"], rows["flag"], rows["place"] = np.arange(count) * 999, _noise((count,), "u1") % 3, _weights((count, 3))
    return rows


def _frame(tensor: Any, *args: Any, **options: Any) -> Case:
    return Case(tz.compress(tensor, *args, **options), {"tensor": tensor})


def _archive(tensors: Tensors, quality: int = 1, metadata: dict[str, Any] | None = None, base: Any = None) -> Case:
    tz.save(file := io.BytesIO(), tensors, quality=quality, metadata=metadata, base=base)
    return Case(file.getvalue(), tensors, metadata)


def _packed(original: bytes, tensors: Tensors, metadata: dict[str, Any] | None = None, base: Any = None) -> Case:
    pack.pack(io.BytesIO(original), file := io.BytesIO(), base=base)
    return Case(file.getvalue(), tensors, metadata, file=original)


def _in_small_chunks(make: Callable[[], Case]) -> Case:
    with mock.patch.object(encoding, "CHUNK_BYTES", 512):
        return make()


def _npy(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def _codecs() -> Cases:
    counts = _rng().poisson(3, (20, 31)).astype("i2")
    for codec in ("stored", "zlib", "zstd", "planes", "transforms"):
        yield f"codec-{codec}", _frame(counts, codec=codec)
    yield "codec-plug-in", _frame(counts[:3], codec=Xor())


def _microcontroller_codecs() -> Cases:
    weights, small = _weights((6, 50)), _rng().laplace(0, 4, (6, 50)).astype("i1")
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
        "grey": (_photo(70, 93)[..., 1], 0.6),
        "grey-filtered": (_photo(134, 141)[..., 1], 0.7),
        "colour": (_photo(61, 75), 1.0),
        "colour-filtered": (_photo(67, 75), 3.0),
        "chw": (_photo(45, 50).transpose(2, 0, 1), 1.5),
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


def _qualities() -> Cases:
    for quality in range(3):
        yield f"quality-{quality}-bfloat16", _frame(_weights((40, 51), "bfloat16"), quality)
        yield f"quality-{quality}-float32", _frame(_weights((30, 41)), quality)
        yield f"quality-{quality}-float64", _frame(_weights(401, "f8"), quality)
        yield f"quality-{quality}-photo", _frame(_photo(43, 45), quality)


def _exponents() -> Cases:
    far, scales = _weights(8500, "bfloat16"), np.repeat(np.float32([1, 2, 4]), 700)
    far[[7, 8200]] = 0, 1e9
    yield "exponents-blocks", _frame(far)
    yield "exponents-quality-0", _frame(_weights(2048), 0)
    yield "exponents-halves", _frame((_weights(2100) * scales).astype("f2").astype("f4"))
    yield "exponents-in-a-tree", _frame(_weights(2100, "bfloat16"), codec="transforms")


def _screen(channels: int) -> Array:
    """Scraps of a photograph, each of them several times, on a plain ground."""
    photo, pixels = np.tile(_photo(30, 40), 2)[..., :channels], np.full((96, 300, channels), 240, "u1")
    for top, left, scrap in _rng().integers((88, 293, 4), size=(60, 3)):
        pixels[top : top + 8, left : left + 7] = photo[7 * scrap : 7 * scrap + 8, :7]
    pixels[-16:, -24:] = photo[:16, 16:40]
    return pixels


def _steps() -> Cases:
    """Each is data for which the search took that step."""
    rng, wide = _rng(), _noise((600,), "u4")
    waves = np.sin(np.hypot(*np.mgrid[:200, :41]) / 60)
    arrays = {
        "blocks": _photo(91, 85)[..., 0],
        "wavefront-uint8": _photo(91, 93),
        "wavefront-uint16": _field(91, 93, "u2"),
        "wavefront-16-bits-and-narrow": (waves * 32_000 + 32_500).astype("u2") + _noise(waves.shape, "u1") // 32,
        "range": rng.integers(-50, 50, 500) * 7,
        "dictionary": rng.choice(wide[:16], 1000),
        "dictionary-two-byte-indices": rng.choice(_noise((300,), "u8"), 2000),
        "dictionary-pixels": _photo(40, 41) // 64 * 85,
        "sparse": np.where(rng.random(600) < 0.05, wide, 7),
        "bits": rng.random(2001) < 0.5,
        "order": np.sin(np.arange(700) / 90).astype("f4"),
        "difference-and-fold": rng.integers(-300, 400, 1001).cumsum(),
        "bins-uint16": _noise((600,), "u2") >> wide.astype("u1") % 16,
        "bins-uint64": rng.integers(2**64, size=300, dtype="u8") >> wide[:300] % 40,
        "channels-and-colour-uint16": _photo(21, 23).astype("u2") * 4 + _noise((21, 23, 3), "u1") // 64,
        "median-uint32": _field(24, 27, "u4") % 1000 + _photo(24, 27)[..., 0].astype("u4") * 2**12,
        "decimal-float32": rng.uniform(-100, 100, 500).round(2).astype("f4"),
        "decimal-float64": rng.uniform(0, 1000, 500).round(2) * 3,
        **{f"screen-{channels}-channels": _screen(channels) for channels in (2, 3, 4)},
        "zstd": np.resize(_noise((40,), "u1"), 900).astype("i8") - 99,
        "stored": rng.choice(_noise((3,), "u8"), 300),
    }
    for name, array in arrays.items():
        yield f"step-{name}", _frame(array, 2)
    yield from _steps_for_structure()
    yield "step-fields", _frame(_records(200))


def _steps_for_structure() -> Cases:
    (y, x), time, frames = np.mgrid[:64, :66], np.arange(4200), np.stack([_photo(24, 25)] * 3)
    frames, holed = frames + _noise(frames.shape, "u1") // 128, _field(30, 31, "u1").astype("i4")
    holed[0, 0] = holed[9, 3:20] = -(2**31)
    waves = np.sin(x / 5) * np.cos(y / 7) + _rng().normal(0, 1e-4, x.shape)
    arrays = {
        "taps-signal": (9000 * np.sin(time / 3) + 5000 * np.sin(time / 1.3)).astype("i2"),
        "taps-planes": (1e6 * (waves + waves.T[:64, :1])[None] * [[[1]], [[0.7]]]).astype("i4"),
        "slices": frames,
        "scaled-float32": (_rng().integers(9000, size=600) * 0.0371 - 230.37).astype("f4"),
        "scaled-float64": np.linspace(0, 1, 700),
        "exceptions": holed,
        "fixed-float32": waves.astype("f4"),
        "fixed-float64": waves,
    }
    for name, array in arrays.items():
        yield f"step-{name}", _frame(array, 2)


def _runs() -> Cases:
    """The Huffman and rANS runs are long enough for a second set of streams and a second block."""
    yield "run-raw", _frame(_noise((99,), "u1"), codec="planes")
    yield "run-bitmaps", _frame(_noise((1001,), "u1") & 0x11 | 0x40, codec="planes")
    yield "run-huffman", _frame((_rng().geometric(0.5, 25_001) ** 2 % 251).astype("u1"), 0, codec="planes")
    yield "run-rans", _frame(_rng().geometric(0.95, 66_003).astype("u1") * 9, 2, codec="planes")


def _headers() -> Cases:
    field = _field(41, 37, "u2")
    yield "sub-filter", _frame(field, 1, True)
    yield "sub-filter-chunks", _in_small_chunks(lambda: _frame(field.astype(">i4"), 1, True, axis=0))
    yield "sub-filter-complex", _frame(field[:9, :9].astype("c8") * (1 + 2j), 1, True)
    yield "chunks", _in_small_chunks(lambda: _frame(_weights((2, 301))))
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
        yield f"dtype-{name}", _frame(_noise((3, 5), dtype), 1, True)


def _pillow_images() -> Cases:
    colour = Image.fromarray(_photo(12, 16))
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
    yield "pillow-bilevel", _frame(Image.fromarray(_photo(12, 16)[..., 0] > 120))


def state() -> dict[Any, Any]:
    """What archive-state.tzip holds."""
    return {
        "model": collections.OrderedDict(w=np.arange(6.0).reshape(2, 3).T),
        "tied": [np.ones(2)] * 2,
        7: (None, True, -0.0, math.nan, -(2**70), 1j, "é", "\ud83d", b"\xff", bytearray(1), {1, 2}, frozenset()),
        "mappings": [collections.Counter(a=2), collections.defaultdict(list), argparse.Namespace(lr=0.1)],
        "numpy": [np.float32(0.1), np.str_("a"), np.bytes_(b"b"), np.dtype(">u2")],
        "paths": [pathlib.Path("a"), pathlib.PurePosixPath("/a"), pathlib.PureWindowsPath("C:/a")],
    }


def _archives() -> Cases:
    weights = _weights((9, 11))
    names = {"z": weights, "": np.array(True), "couche/é.重み": np.arange(40), "a": np.ones((0, 2), "bfloat16")}
    yield "archive-empty", _archive({})
    yield "archive-names", _archive(names)
    yield "archive-metadata", _archive({"a": weights}, metadata={"step": 7, "é": [None, {"best": -math.inf}, 0.1]})
    state_dict = collections.OrderedDict(a=weights)
    vars(state_dict)["_metadata"] = {"": {"version": 2}}
    yield "archive-module-versions", _archive(state_dict)
    tz.save_state(file := io.BytesIO(), state())
    flat = {"model.w": state()["model"]["w"], "tied.0": np.ones(2), "tied.1": np.ones(2)}
    yield "archive-state", Case(file.getvalue(), flat)
    yield "archive-shared-frames", _archive({"a": weights, "b": weights.T.copy(), "tied": weights})


def _deltas() -> Cases:
    counts = _noise((200,), ">u4")
    base = {"mixed": _weights((11, 100), "bfloat16"), "big-endian": counts, "same": counts[:50], "cut": counts[:9]}
    tuned = {name: tensor.copy() for name, tensor in base.items()} | {"cut": counts[:8].copy(), "new": np.arange(5)}
    tuned["mixed"].view("u2")[:4, ::3] += 1
    tuned["mixed"][7:] = 0
    tuned["big-endian"] = (counts + 200).astype(">u4")  # Carries between bytes.
    yield "archive-base", _archive(base)
    yield "archive-delta", _in_small_chunks(lambda: _archive(tuned, base=base))._replace(base="archive-base.tzip")
    plain = {"same": counts[:50].astype("<u4"), "big-endian": tuned["big-endian"]}
    np.savez(file := io.BytesIO(), **plain)
    yield "packed-delta", _packed(file.getvalue(), plain, base=base)._replace(base="archive-base.tzip")


def _predicted_deltas() -> Cases:
    wide, counts = _weights((40, 60)), _noise((200,), ">u4")
    base = {"wide": wide, "singles": wide.ravel()[:1321] * 3, "counts": counts, "same": counts[:50].copy()}
    moved = _rng().laplace(0, 2e-4, wide.shape).astype("f4")
    moved[9:20] = 0
    tuned = {
        "model.wide": np.concatenate([wide + moved, wide[:1]]).astype("bfloat16"),
        "singles": base["singles"] + moved.ravel()[:1321],
        "renamed": (counts + 200).astype(">u4"),
        "same": counts[:50].copy(),
    }
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(delta, "_FEW_WORDS", 0):
        paths = [Path(folder, f"predicted-{name}.tzip") for name in ("base", "delta")]
        tz.save(paths[0], base)
        tz.save(paths[1], tuned, base=paths[0])
        yield "predicted-base", Case(paths[0].read_bytes(), base)
        yield "predicted-delta", Case(paths[1].read_bytes(), tuned)._replace(base=paths[0].name)


def _packed_files() -> Cases:
    tensors = {"a": _weights((9, 11)), "tied": _weights((9, 11)), "z": np.arange(30, dtype="u1")}
    metadata, fortran = {"format": "np"}, np.asfortranarray(_weights((3, 4, 5)))
    yield "packed-safetensors", _packed(safetensors.numpy.save(tensors, metadata), tensors, metadata)
    yield "packed-transposed", _packed(_npy(fortran), {"tensor": fortran})
    with zipfile.ZipFile(file := io.BytesIO(), "w") as npz:
        npz.writestr("a.npy", _npy(tensors["a"]))
        npz.writestr("z.npy", _npy(tensors["z"]), zipfile.ZIP_DEFLATED)  # The index cannot name this one.
    yield "packed-without-all-names", _packed(file.getvalue(), {name: tensors[name] for name in "az"})


def packed_folder(contents: dict[str, bytes | None], tensors: Tensors) -> Case:
    with tempfile.TemporaryDirectory() as parent:
        for name, data in contents.items():
            path = Path(parent, "folder", name)
            path.mkdir() if data is None else path.write_bytes(data)
        return Case(tz.compress_file(Path(parent, "folder")).read_bytes(), tensors, folder=contents)


def _packed_folders() -> Cases:
    a, z = _weights((9, 11)), np.arange(30, dtype="u1")
    contents = {"": None, "empty": None, "sub": None, "caf\udce9": b"text", "nothing": b""}
    contents |= {"one": safetensors.numpy.save({"a": a, "z": z}), "sub/two": safetensors.numpy.save({"a": a})}
    tensors = {"one/a": a, "z": z, "sub/two/a": a}
    yield "folder", packed_folder(contents, tensors)
    np.savez_compressed(file := io.BytesIO(), deflated=z)
    yield "folder-without-all-names", packed_folder(contents | {"z.npz": file.getvalue()}, tensors | {"deflated": z})


def grown_archives() -> dict[str, Case]:
    tensors = {name: np.arange(start, start + 9, dtype="i2") for start, name in enumerate(("first", "second", "third"))}
    tz.save(file := io.BytesIO(), {"first": tensors["first"]}, metadata={"kept": 1})
    for name, metadata in ("second", {"added": 2}), ("third", {}):
        with tz.open(file, "a", metadata=metadata) as archive:
            archive[name] = tensors[name]
    grown = Case(file.getvalue(), tensors, {"kept": 1, "added": 2})
    with tz.open(file, "a") as archive:
        archive["unfinished"] = np.arange(5)
        return {"archive-grown.tzip": grown, "archive-growing.tzip": grown._replace(data=file.getvalue())}


def all_cases() -> dict[str, Case]:
    """By file name."""
    frames = (
        _codecs,
        _microcontroller_codecs,
        _fractals,
        _bounded,
        _qualities,
        _exponents,
        _steps,
        _runs,
        _headers,
        _dtypes,
        _pillow_images,
    )
    groups = {".frame": frames, ".tzip": (_archives, _deltas, _predicted_deltas, _packed_files, _packed_folders)}
    cases = {name + suffix: case for suffix, makers in groups.items() for make in makers for name, case in make()}
    return cases | grown_archives()

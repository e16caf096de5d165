"""Each codec and quality, and the peers, behind one pair of functions."""

import io
import zlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz

Pair = tuple[Callable[[], bytes], Callable[[bytes], Any]]


def _tensorzip(array: np.ndarray, **options: Any) -> Pair:
    return partial(tz.compress, array, threads=1, **options), partial(tz.decompress, threads=1)


def _zlib(array: np.ndarray) -> Pair:
    return partial(zlib.compress, array.view(np.uint8), 6), zlib.decompress


def _png(array: np.ndarray) -> Pair:
    _skip_unless(array.ndim == 3)

    def compress() -> bytes:
        file = io.BytesIO()
        Image.fromarray(array).save(file, "PNG")
        return file.getvalue()

    return compress, lambda data: np.asarray(Image.open(io.BytesIO(data)))


def _qoi(array: np.ndarray) -> Pair:
    _skip_unless(array.ndim == 3)
    import imagecodecs

    return partial(imagecodecs.qoi_encode, array), imagecodecs.qoi_decode


def _blosc2(array: np.ndarray) -> Pair:
    import blosc2

    options = {"typesize": array.itemsize, "codec": blosc2.Codec.ZSTD, "clevel": 1, "nthreads": 1}
    return partial(blosc2.compress2, array.ravel().view(np.uint8), **options), partial(blosc2.decompress2, nthreads=1)


def _pcodec(array: np.ndarray) -> Pair:
    _skip_unless("float" in array.dtype.name)
    from pcodec import ChunkConfig, standalone

    flat = array.ravel().view(f"f{array.itemsize}")  # it has no bfloat16, and does best with the bits as float16
    return partial(standalone.simple_compress, flat, ChunkConfig()), standalone.simple_decompress


def _zipnn(array: np.ndarray) -> Pair:
    _skip_unless("float" in array.dtype.name)
    from zipnn import ZipNN

    peer = ZipNN(input_format="byte", bytearray_dtype=array.dtype.name, threads=1)
    return lambda: peer.compress(array.tobytes()), peer.decompress  # it overwrites its input, so the copy counts


def _openzl(array: np.ndarray) -> Pair:
    """It must be told what the data is: floats, whose exponents go to Huffman while the rest is stored."""
    _skip_unless(array.dtype.name in ("bfloat16", "float32"))
    import openzl.ext as zl

    compressor, context = zl.Compressor(), zl.CCtx()
    successors = {"sign_frac": zl.graphs.Store()(compressor), "exponent": zl.graphs.Huffman()(compressor)}
    node = {2: zl.nodes.BFloat16Deconstruct, 4: zl.nodes.Float32Deconstruct}[array.itemsize]()
    compressor.select_starting_graph(node(compressor, **successors))
    context.ref_compressor(compressor)
    for parameter, value in (zl.CParam.StickyParameters, 1), (zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION):
        context.set_parameter(parameter, value)
    words = zl.Input(zl.Type.Numeric, array.ravel().view(f"u{array.itemsize}"))
    return partial(context.compress, [words]), zl.DCtx().decompress


def _skip_unless(applies: bool) -> None:
    if not applies:
        raise NotImplementedError  # how asv is told to skip a case


_OURS = {
    f"{codec} {quality}": partial(_tensorzip, codec=codec, quality=quality)
    for codec in ("auto", "planes", "zlib", "zstd")
    for quality in (0, 1, 2)
} | {"stored": partial(_tensorzip, codec="stored")}

_PEERS = [
    ("zlib", "zlib", _zlib),
    ("PNG", "PIL", _png),
    ("QOI", "imagecodecs", _qoi),
    ("Blosc2", "blosc2", _blosc2),
    ("OpenZL", "openzl", _openzl),
    ("pcodec", "pcodec", _pcodec),
    ("ZipNN", "zipnn", _zipnn),
]

CONTENDERS: dict[str, Callable[[np.ndarray], Pair]] = _OURS | {
    f"peer {name}": prepare for name, module, prepare in _PEERS if find_spec(module)
}

"""Other libraries' lossless formats, each where it is installed and can hold the array exactly."""

import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
import zstandard
from numpy.typing import NDArray
from PIL import Image, features

from tensorzip.pictures.reading import png

# A name, and the ways to bytes and back.
Peer = tuple[str, Callable[[], Any], Callable[[bytes], NDArray[Any]]]

LONGEST_WEBP_SIDE = 16_383
_MOST_QOI_PIXELS = 400_000_000
_MOST_BLOSC_BYTES, _WIDEST_BLOSC_ITEM = 2**31 - 33, 255
_BLOSC_HEADER_BYTES = 32
_JPEG_XL_EFFORTS = (1, 7)  # the fastest, and libjxl's default


def for_bytes(array: NDArray[Any], threads: int) -> Iterator[Peer]:
    raw = array.reshape(-1).view(np.uint8).data

    def as_array(decode: Callable[[bytes], Any]) -> Callable[[bytes], NDArray[Any]]:
        return lambda data: np.ndarray(array.shape, array.dtype, decode(data))

    yield "gzip", partial(gzip.compress, raw, 6, mtime=0), as_array(gzip.decompress)
    zstd = zstandard.ZstdCompressor(3, threads=threads if threads > 1 else 0)  # 1 would add a worker to the caller
    yield "zstd", partial(zstd.compress, raw), as_array(zstandard.decompress)
    if imagecodecs.BLOSC2.available and array.nbytes <= _MOST_BLOSC_BYTES:
        width = array.itemsize if array.itemsize <= _WIDEST_BLOSC_ITEM else 1
        options = {"compressor": "zstd", "shuffle": "shuffle", "typesize": width}
        encode = partial(imagecodecs.blosc2_encode, raw, 5, numthreads=threads, **options)
        yield "Blosc2", encode, as_array(partial(_from_blosc, nbytes=array.nbytes, threads=threads))


def for_picture(pixels: NDArray[Any], threads: int) -> Iterator[Peer]:
    """Of an array that `png.can_hold` accepts."""
    height, width, channels = np.atleast_3d(pixels).shape
    Image.init()  # so that importing its plug-ins is not timed
    yield "PNG", partial(png.encode, pixels), png.decode
    if pixels.dtype == np.uint8:
        if imagecodecs.QOI.available and channels >= 3 and height < _MOST_QOI_PIXELS // width:
            yield "QOI", partial(imagecodecs.qoi_encode, pixels), imagecodecs.qoi_decode
        if features.check_module("webp") and max(height, width) <= LONGEST_WEBP_SIDE:
            image = Image.fromarray(pixels)
            yield "WebP lossless", partial(_to_webp, image), partial(_from_webp, mode=image.mode)
    if imagecodecs.JPEGXL.available:
        for effort in _JPEG_XL_EFFORTS:
            encode = partial(imagecodecs.jpegxl_encode, pixels, lossless=True, effort=effort, numthreads=threads)
            yield f"JPEG XL effort {effort}", encode, partial(imagecodecs.jpegxl_decode, numthreads=threads)


def _from_blosc(data: bytes, nbytes: int, threads: int) -> Any:
    """Zeros are stored as a header alone, which c-blosc2 2.23 refuses to read if their last block is short."""
    return bytes(nbytes) if len(data) == _BLOSC_HEADER_BYTES else imagecodecs.blosc2_decode(data, numthreads=threads)


def _to_webp(image: Image.Image) -> bytes:
    """Grey goes in as equal channels. Without `exact`, the colours under clear pixels would be lost."""
    image.save(file := io.BytesIO(), "WEBP", lossless=True, exact=True)
    return file.getvalue()


def _from_webp(data: bytes, mode: str) -> NDArray[Any]:
    image = Image.open(io.BytesIO(data), formats=["WEBP"])
    return np.asarray(image if image.mode == mode else image.convert(mode))

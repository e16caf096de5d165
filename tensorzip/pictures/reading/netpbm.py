"""PGM and PPM files as their stored samples, which Pillow would scale by the file's maximum."""

import math
import re

import numpy as np
from PIL import ImageFile

from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.pictures.reading import loading
from tensorzip.pictures.reading.decoded import Decoded, too_many_frames

_NEXT_HEADER = re.compile(rb"\s*P[1-6]\s")


def maxval_of(image: ImageFile.ImageFile) -> int:
    """Of a PGM or PPM that Pillow has opened and not yet loaded."""
    arguments = image.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 65535 if image.mode == "I" else 255


def decode(data: bytes, max_bytes: int | None) -> Decoded:
    image = loading.open_image(data, "PPM")
    if image.mode in ("1", "F"):
        return loading.decode(image, max_bytes)
    maxval, start = maxval_of(image), image.tile[0].offset
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    dtype, count = np.dtype("u1" if maxval < 256 else ">u2"), math.prod(shape)
    memory.check_claim(count * dtype.itemsize, max_bytes)
    if data.startswith((b"P2", b"P3")):
        samples, rest = _parse(data[start:], count, maxval)
    else:
        samples = np.frombuffer(data, dtype, min(count, (len(data) - start) // dtype.itemsize), start)
        rest = data[start + samples.nbytes :]
    if len(samples) < count:
        raise ValueError("the file is truncated")
    if _NEXT_HEADER.match(rest):
        raise too_many_frames("PPM", "several")
    scale = {} if maxval == np.iinfo(dtype).max else {"maxval": str(maxval)}
    return Decoded(samples.astype(dtype.newbyteorder("=")).reshape(shape), scale)


def _parse(text: bytes, count: int, maxval: int) -> tuple[Array, bytes]:
    """The first samples of the plain form, and what follows them."""
    text = re.sub(rb"#[^\r\n]*", b"", text)
    words = text.split(maxsplit=count)
    samples = np.fromiter(map(int, words[:count]), np.int64)
    if ((samples < 0) | (samples > maxval)).any():
        raise ValueError(f"it has samples outside 0..{maxval}")
    if len(words) == count and text[-1:].isdigit() and 10 * samples[-1] <= maxval:  # another digit would fit
        raise ValueError("the file may be truncated in its last number; if it is whole, end it with a line break")
    return samples, b"".join(words[count:])

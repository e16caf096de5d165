"""BMP files. Pillow takes a palette of greys for no palette, and then assumes 1 or 8 bits whatever the file has."""

import struct

import numpy as np

from tensorzip.pictures.reading import loading
from tensorzip.pictures.reading.decoded import Decoded

_INFO_AT = 14
_OLDEST_INFO_BYTES = 12


def decode(data: bytes, max_bytes: int | None) -> Decoded:
    image = loading.open_image(data, "BMP")
    [info_bytes] = struct.unpack_from("<I", data, _INFO_AT)
    [depth] = struct.unpack_from("<H", data, _INFO_AT + (10 if info_bytes == _OLDEST_INFO_BYTES else 14))
    if depth == {"1": 1, "L": 8}.get(image.mode, depth):
        return loading.decode(image, max_bytes)
    palette_at = _INFO_AT + info_bytes
    image = loading.open_image(data[:palette_at] + b"\1" + data[palette_at + 1 :], "BMP")  # tint its black
    loading.decode(image, max_bytes)
    image.putpalette([0, 0, 0, *(image.getpalette() or [])[3:]])
    return Decoded.from_palette(image, {})._replace(pixels=np.asarray(image.convert("L")))

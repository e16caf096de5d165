"""The contenders: one row of the table each."""

import gzip
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorzip as tz
from tensorzip.images import png

RAW = "raw"
TENSORZIP = "tensorzip"


@dataclass(frozen=True)
class Method:
    """A way to turn one particular array into bytes and back."""

    name: str
    compress: Callable[[], bytes]
    decompress: Callable[[bytes], NDArray[Any]]
    warm_up: bool = False  # its first call may compile or load code, and must not be timed
    is_lossy: bool = False
    is_bounded: bool = False


def methods_for(array: NDArray[Any], *, is_image: bool, threads: int, bounds: Mapping[str, Any]) -> list[Method]:
    """Every method that applies to a C-contiguous array. gzip and PNG always run on one thread."""

    def as_array(data: bytes | bytearray) -> NDArray[Any]:
        return np.ndarray(array.shape, array.dtype, data)

    def ours(name: str, *, warm_up: bool = True, **options: Any) -> Method:
        compress = partial(tz.compress, array, threads=threads, **options)
        return Method(
            name, compress, partial(tz.decompress, threads=threads), warm_up, is_bounded=bool(options.keys() & bounds)
        )

    raw = array.reshape(-1).view(np.uint8).data
    scanline = 1 if is_image else -1
    has_png = is_image and png.can_hold(array)
    return [
        Method(RAW, raw.tobytes, lambda data: as_array(bytearray(data))),
        Method("gzip", partial(gzip.compress, raw, 6, mtime=0), lambda data: as_array(gzip.decompress(data))),
        *([Method("PNG", partial(png.encode, array), png.decode, warm_up=True)] if has_png else []),
        ours("zlib", codec="zlib", warm_up=False),
        ours("Sub + zlib", codec="zlib", apply_sub_filter=array.ndim > 0, axis=scanline),
        *(ours(f"{TENSORZIP} quality {quality}", quality=quality) for quality in (0, 1, 2)),
        *(
            ours(f"{TENSORZIP} bounded, quality {quality}", quality=quality, **bounds)
            for quality in (0, 1, 2)
            if bounds
        ),
    ]

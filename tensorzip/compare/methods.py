"""The contenders: one row of the table each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorzip as tz
from tensorzip.compare import peers
from tensorzip.pictures.reading import png

INPUT = "input file"
RAW = "raw"
TENSORZIP = "tensorzip"
OUR_PNG = "tensorzip PNG quality"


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
    """Every method that applies to a C-contiguous array."""

    def ours(name: str, *, warm_up: bool = True, **options: Any) -> Method:
        compress = partial(tz.compress, array, threads=threads, **options)
        return Method(
            name, compress, partial(tz.decompress, threads=threads), warm_up, is_bounded=bool(options.keys() & bounds)
        )

    def our_png(quality: int) -> Method:
        compress = partial(tz.to_png, array, quality, layout="HWC"[: array.ndim], threads=threads)
        return Method(f"{OUR_PNG} {quality}", compress, png.decode, warm_up=True)

    raw = array.reshape(-1).view(np.uint8).data
    scanline = 1 if is_image else -1
    is_picture = is_image and png.can_hold(array)
    return [
        Method(RAW, raw.tobytes, lambda data: np.ndarray(array.shape, array.dtype, bytearray(data))),
        *(Method(*peer) for peer in peers.for_bytes(array, threads)),
        *(Method(*peer) for peer in (peers.for_picture(array, threads) if is_picture else ())),
        *(our_png(quality) for quality in (1, 2) if is_picture),
        ours("zlib", codec="zlib", warm_up=False),
        ours("Sub + zlib", codec="zlib", apply_sub_filter=array.ndim > 0, axis=scanline),
        *(ours(f"{TENSORZIP} quality {quality}", quality=quality) for quality in (0, 1, 2)),
        *(
            ours(f"{TENSORZIP} bounded, quality {quality}", quality=quality, **bounds)
            for quality in (0, 1, 2)
            if bounds
        ),
    ]

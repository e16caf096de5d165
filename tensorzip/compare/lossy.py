"""The lossy contenders, for 8-bit grey and RGB images."""

import io
from bisect import bisect_right
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, features

import tensorzip as tz
from tensorzip.compare.methods import Method
from tensorzip.compare.peers import LONGEST_WEBP_SIDE

_BPP = 0.5
_USUAL_QUALITY = 75
_LONGEST_SIDES = {"JPEG": 65_500, "WebP": LONGEST_WEBP_SIDE}


def lossy_methods_for(array: NDArray[Any], *, is_image: bool, threads: int) -> tuple[list[Method], list[str]]:
    """The methods that apply, and notes on those that do not. Each peer also gets the fractal codec's budget."""
    if not is_image or array.dtype != np.uint8 or array.shape[2:] not in ((), (3,)):
        return [], ["the lossy methods take only 8-bit grey or RGB images"]
    methods, notes = [], []
    lossy = partial(Method, warm_up=True, is_lossy=True)

    def palette() -> bytes:
        result = tz.quantize(array, layout="HWC"[: array.ndim], threads=threads)
        result.save(file := io.BytesIO(), format="png")
        return file.getvalue()

    def written(kind: str, quality: int) -> bytes:
        Image.fromarray(array).save(file := io.BytesIO(), kind, quality=quality, optimize=True)
        return file.getvalue()

    def read(data: bytes) -> NDArray[Any]:
        image, mode = Image.open(io.BytesIO(data)), "L" if array.ndim == 2 else "RGB"
        return np.asarray(image if image.mode == mode else image.convert(mode))

    encode, decode = partial(tz.fractal.encode, bpp=_BPP, threads=threads), partial(tz.fractal.decode, threads=threads)
    try:
        decode(encode(array))  # warms up too
        methods.append(lossy(f"fractal {_BPP} bpp", partial(encode, array), decode, warm_up=False))
    except (ValueError, tz.CompressionError) as error:
        notes.append(f"no fractal row: {error}")
    methods.append(lossy("palette 256", palette, read))
    budget = _BPP * array.shape[0] * array.shape[1] / 8
    for kind in ("JPEG", "WebP") if features.check_module("webp") else ("JPEG",):
        if max(array.shape) > _LONGEST_SIDES[kind]:
            notes.append(f"no lossy {kind} rows: a side may have at most {_LONGEST_SIDES[kind]:,} pixels")
            continue
        write = partial(written, kind)
        if fitting := bisect_right(range(1, 101), budget, key=lambda quality: len(write(quality))):
            methods.append(lossy(f"{kind} {_BPP} bpp", partial(write, fitting), read))
        else:
            notes.append(f"no {kind} is as small as {_BPP} bits a pixel")
        methods.append(lossy(f"{kind} quality {_USUAL_QUALITY}", partial(write, _USUAL_QUALITY), read))
    return methods, notes

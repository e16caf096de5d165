"""Pillow images as an array of pixels plus JSON attributes, and back."""

import math
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError

_LONGEST_EMPTY_SIDE = 1 << 20  # Even a row of no pixels costs Pillow a pointer.


def from_image(image: Any) -> tuple[Array, dict[str, Any]]:
    """The pixels as `np.asarray` gives them (for a palette image, its indices), and the rest."""
    from tensorzip.pictures.reading import pillow_input

    pillow_input.check_exact(image)
    pillow_input.load(image)
    pixels = np.asarray(image)
    if image.mode == "1":  # Pillow's true is 255, which is not a valid NumPy boolean.
        pixels = pixels.view(np.uint8) != 0
    described: dict[str, Any] = {"mode": image.mode}
    if image.mode in ("P", "PA") and image.palette is not None:
        described["palette"] = [image.palette.mode, _to_json(bytes(image.getpalette(image.palette.mode)))]
    if info := {key: _to_json(value) for key, value in _info(image).items()}:
        described["info"] = info
    return pixels, {"image": described}


def _info(image: Any) -> dict[str, Any]:
    """The entries that decide how the pixels look, as they are, and entries for what the image says elsewhere."""
    from tensorzip.pictures.reading import appearance, exif

    looks, names = appearance.of_image(image), ("transparency", *appearance.INFO_NAMES)
    info = appearance.to_info(looks) | {name: image.info[name] for name in names if image.info.get(name) is not None}
    if (turn := looks.get("exif_orientation")) and "exif_orientation" not in appearance.of_info(info):
        info["xmp"] = exif.xmp_with_orientation(int(turn))  # Its own EXIF does not say, and stays whole.
    return info


def to_image(pixels: Array, attributes: dict[str, Any]) -> Any:
    from PIL import Image

    if "image" not in attributes:
        try:
            return Image.fromarray(pixels)
        except (TypeError, ValueError, IndexError) as error:
            raise TypeError(f"framework='pillow' cannot hold a {pixels.dtype} array of shape {pixels.shape}") from error
    try:
        described = attributes["image"]
        mode, size = described["mode"], (pixels.shape[1], pixels.shape[0])
        if max(math.prod(size), max(size) - _LONGEST_EMPTY_SIDE) > pixels.nbytes:  # Pillow allocates before it looks.
            raise ValueError(f"{pixels.nbytes:,} bytes cannot fill {size[0]:,}x{size[1]:,}")
        image = Image.frombytes(mode, size, dtypes.contiguous(pixels).data, "raw", "1;8" if mode == "1" else mode)
        if "palette" in described:
            image.putpalette(_from_json(described["palette"][1]), described["palette"][0])
        image.info.update({key: _from_json(value) for key, value in described.get("info", {}).items()})
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise CorruptDataError(f"the stored image attributes do not fit the pixels: {error}") from error
    return image


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return {"base64": b64encode(value).decode()}
    if isinstance(value, tuple | list):
        return [_to_json(item) for item in value]
    if isinstance(value, int | np.integer):
        return int(value)
    return value if isinstance(value, str) else float(value)


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return b64decode(value["base64"])
    return tuple(value) if isinstance(value, list) else value

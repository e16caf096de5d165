"""Image files in and out, with their exact pixels."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from tensorzip.common import limits
from tensorzip.errors import TensorzipError
from tensorzip.images import appearance, png, reading
from tensorzip.images.calibration import Calibration
from tensorzip.images.decoded import Decoded

HEAD_BYTES = 32


def matches(head: bytes) -> bool:
    """Whether a file that starts with these `HEAD_BYTES` is an image of a kind that `read` takes."""
    return reading.format_of(head) is not None


def read(file: BinaryIO, max_bytes: int | None = None) -> Decoded:
    return reading.decode(file.read(), max_bytes)


def write_png(file: BinaryIO, pixels: NDArray[Any] | Image.Image, metadata: Mapping[str, Any]) -> None:
    """Write pixels that `png.can_hold` accepts, or a palette image, to look as they did where they came from."""
    if mode := metadata.get("color_mode"):
        raise TensorzipError(f"PNG cannot hold {mode} pixels; write .npy or .tzip instead")
    profile = appearance.profile(metadata)
    limits.check(len(profile), PngImagePlugin.MAX_TEXT_CHUNK, "bytes in the PNG's colour profile")
    if isinstance(pixels, Image.Image):
        data = png.encode_paletted(pixels)
    else:
        data = png.encode(appearance.full_range(pixels, metadata))
    file.write(
        png.with_appearance(data, profile, appearance.orientation(metadata), Calibration.from_metadata(metadata))
    )

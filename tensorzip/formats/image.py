"""An image file as a checkpoint of one tensor. Pillow is slow to import, so that waits until it is needed."""

import warnings
from typing import BinaryIO

from tensorzip import memory
from tensorzip.formats.model import UNNAMED, Checkpoint


def matches(head: bytes) -> bool:
    from tensorzip.io import images

    return images.matches(head)


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.io import images

    memory.check_claim(_least_size(file), max_bytes)
    file.seek(0)
    pixels = images.read(file)
    memory.check_claim(pixels.nbytes, max_bytes)  # A palette or 16-bit colour widens the pixels.
    return Checkpoint("image", {UNNAMED: pixels})


def _least_size(file: BinaryIO) -> int:
    """The bytes that the header promises, at least."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            return image.width * image.height * len(image.getbands())
    except Exception:  # Reading the pixels names the fault.
        return 0

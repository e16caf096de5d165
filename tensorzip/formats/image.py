"""An image file as a checkpoint of one tensor. Pillow is slow to import, so that waits until it is needed."""

from typing import BinaryIO

from tensorzip.formats.model import UNNAMED, Checkpoint


def matches(head: bytes) -> bool:
    from tensorzip.pictures.reading import image_files

    return image_files.matches(head)


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.pictures.reading import image_files

    image = image_files.read(file, max_bytes)
    return Checkpoint("image", {UNNAMED: image.pixels}, image.appearance)

"""Caffe's .caffemodel files, read with no prototxt."""

from typing import BinaryIO

from tensorzip.formats.caffe.fields import matches
from tensorzip.formats.model import Checkpoint

__all__ = ["matches", "read"]


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.formats.caffe import layers

    return layers.to_checkpoint(layers.read_layers(file, max_bytes))

"""PaddlePaddle v2 parameter archives, and converters from the layers of Caffe, TensorFlow and Torch."""

import importlib
import zlib
from typing import TYPE_CHECKING, Any, BinaryIO

from tensorzip.formats.model import Checkpoint

if TYPE_CHECKING:
    from tensorzip.formats.paddle.converters import from_caffe, from_tensorflow, from_torch
    from tensorzip.formats.paddle.parameters import Parameters

    ParameterConfig: Any

__all__ = ["ParameterConfig", "Parameters", "from_caffe", "from_tensorflow", "from_torch"]

GZIP_MAGIC = b"\x1f\x8b\x08"
_TAR_MAGIC = slice(257, 262)


def matches(head: bytes) -> bool:
    """Any tar, gzipped or not: only its members can tell more, and `read` says so if they are not parameters."""
    if head.startswith(GZIP_MAGIC):
        inflater = zlib.decompressobj(wbits=31)
        try:
            head = inflater.decompress(head, _TAR_MAGIC.stop)
        except zlib.error:
            return False
        if len(head) < _TAR_MAGIC.stop:
            return not inflater.eof  # A long gzip header can push the tar's out of sight.
    return head[_TAR_MAGIC] == b"ustar"


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.formats.paddle import checkpoints

    return checkpoints.read(file, max_bytes)


def __getattr__(name: str) -> Any:
    """Every file that is opened passes `matches`, so the rest is imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "ParameterConfig":
        return importlib.import_module(f"{__name__}.config").config_class()
    return getattr(
        importlib.import_module(f"{__name__}.{'parameters' if name == 'Parameters' else 'converters'}"), name
    )

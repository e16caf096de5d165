"""TensorFlow Lite models: reading their constant tensors, and compressing them for TFLite Micro's DECODE operator."""

from typing import TYPE_CHECKING, Any, BinaryIO

from tensorzip.formats.model import Checkpoint

if TYPE_CHECKING:
    from tensorzip.formats.tflite.compression import compress_model

__all__ = ["compress_model"]

IDENTIFIER = b"TFL3"


def matches(head: bytes) -> bool:
    return head[4:8] == IDENTIFIER


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    from tensorzip.formats.tflite.loading import load

    return Checkpoint("tflite", load(file.read(), max_bytes))


def __getattr__(name: str) -> Any:
    """Every file that is opened passes `matches`, so the rest is imported on first use."""
    if name != "compress_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tensorzip.formats.tflite.compression import compress_model

    return compress_model

"""TensorFlow Lite models: reading their constant tensors, and compressing them for TFLite Micro's DECODE operator."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorzip.formats.tflite.compression import compress_model

__all__ = ["compress_model"]


def __getattr__(name: str) -> Any:
    """Reading a model needs none of the compressor, so that is imported on first use."""
    if name != "compress_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tensorzip.formats.tflite.compression import compress_model

    return compress_model

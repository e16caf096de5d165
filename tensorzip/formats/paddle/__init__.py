"""PaddlePaddle v2 parameter archives, and converters from the layers of Caffe, TensorFlow and Torch."""

from typing import Any

from tensorzip.formats.paddle import config
from tensorzip.formats.paddle.converters import from_caffe, from_tensorflow, from_torch
from tensorzip.formats.paddle.parameters import Parameters

ParameterConfig: Any

__all__ = ["ParameterConfig", "Parameters", "from_caffe", "from_tensorflow", "from_torch"]


def __getattr__(name: str) -> Any:
    """`protobuf` is slow to import, so its class is made on first use."""
    if name != "ParameterConfig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return config.config_class()

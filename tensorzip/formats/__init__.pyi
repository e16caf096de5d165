from . import (
    caffe,
    containers,
    foreign,
    misnamed_files,
    numpy,
    paddle,
    safetensors,
    sharded,
    signatures,
    tflite,
    torch,
    torch7,
)

__all__ = [
    "caffe",
    "containers",
    "foreign",
    "misnamed_files",
    "numpy",
    "paddle",
    "safetensors",
    "sharded",
    "signatures",
    "tflite",
    "torch",
    "torch7",
]

from . import caffe, image, impostors, numpy, paddle, safetensors, sharded, tflite, torch, torch7, zips

__all__ = [
    "caffe",
    "image",
    "impostors",
    "numpy",
    "paddle",
    "safetensors",
    "sharded",
    "tflite",
    "torch",
    "torch7",
    "zips",
]

from . import caffe, foreign, image, impostors, numpy, paddle, safetensors, sharded, tflite, torch, torch7, zips

__all__ = [
    "caffe",
    "foreign",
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

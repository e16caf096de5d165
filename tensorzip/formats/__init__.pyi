from . import caffe, foreign, image, misnamed_files, numpy, paddle, safetensors, sharded, tflite, torch, torch7, zips

__all__ = [
    "caffe",
    "foreign",
    "image",
    "misnamed_files",
    "numpy",
    "paddle",
    "safetensors",
    "sharded",
    "tflite",
    "torch",
    "torch7",
    "zips",
]

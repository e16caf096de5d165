"""Pickle an object of each public class into tests/golden_pickles/VERSION. Run it on the commit that is released."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageCms

import tensorzip as tz
from tensorzip.formats import paddle
from tensorzip.formats.caffe.layers import Layer
from tensorzip.integrations.numcodecs import Tensorzip
from tensorzip.integrations.zarr import TensorzipCodec

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "golden_pickles"
VALUES = np.arange(30, dtype=np.int8).reshape(5, 6) % 5
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 90, 0], [0, 0, 200], [9, 9, 9]], np.uint8)
ERRORS = ("TensorzipError", "CorruptDataError", "LimitError", "CompressionError", "BackendError")


def _objects() -> dict[str, Any]:
    picture = Image.fromarray(PALETTE[VALUES])
    picture.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    layers = [Layer("fc", "InnerProduct", [VALUES.astype(np.float32)])]
    paddle.from_caffe(layers).to_tar(tar := io.BytesIO())
    return {
        "compressed-tensors": [tz.CompressedTensor(each) for each in (VALUES, torch.tensor(VALUES), picture)],
        "quantized": [tz.remap(each, PALETTE) for each in (picture, [picture], PALETTE[VALUES][None])],
        "codecs": [tz.codecs.LutCompressor(3, 0), tz.codecs.HuffmanCompressor(), tz.codecs.PruningCompressor(1)],
        "compression-result": tz.codecs.CompressionResult(b"data", b"table"),
        "errors": [getattr(tz, name)("why") for name in ERRORS],
        "integrations": [Tensorzip(2, "HW"), TensorzipCodec(2, "HW")],
        "caffe-layers": layers,
        "paddle-parameters": paddle.Parameters.from_tar(io.BytesIO(tar.getvalue())),
    }


if __name__ == "__main__":
    (folder := FOLDER / tz.__version__).mkdir(parents=True)
    for name, value in _objects().items():
        try:
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
        except (pickle.PicklingError, TypeError) as error:
            print(f"{name} cannot be pickled: {error}")

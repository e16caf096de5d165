"""Pickle an object of each public class into tests/golden_pickles/VERSION. Run it on the commit that is released."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageCms

import tensorzip as tz
from tensorzip.archive.deltas.bases import MissingBaseError
from tensorzip.archive.reading.folder_tensors import NoTensorsError
from tensorzip.archive.writing.outputs import OutputExistsError
from tensorzip.formats import paddle
from tensorzip.formats.caffe.layers import Layer
from tensorzip.formats.paddle.parameters import UnknownParameterError
from tensorzip.formats.tflite.compression import CompressedModel, TensorReport
from tensorzip.integrations.lightning import CheckpointIO
from tensorzip.integrations.numcodecs import Tensorzip
from tensorzip.integrations.torch_distributed import StorageReader, StorageWriter
from tensorzip.integrations.zarr import TensorzipCodec
from tensorzip.io.urls import Url
from tensorzip.pictures.reading.loading import CutImageError

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "golden_pickles"
VALUES = np.arange(30, dtype=np.int8).reshape(5, 6) % 5
PALETTE = np.array([[0, 0, 0], [255, 0, 0], [0, 90, 0], [0, 0, 200], [9, 9, 9]], np.uint8)
ERRORS = ("TensorzipError", "CorruptDataError", "LimitError", "CompressionError", "BackendError")
SPECIFIC_ERRORS = (CutImageError, MissingBaseError, NoTensorsError, OutputExistsError, UnknownParameterError)


def _objects() -> dict[str, Any]:
    picture = Image.fromarray(PALETTE[VALUES])
    picture.info["icc_profile"] = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    layers = [Layer("fc", "InnerProduct", [VALUES.astype(np.float32)])]
    paddle.from_caffe(layers).to_tar(tar := io.BytesIO())
    tz.save(archive := io.BytesIO(), {"values": VALUES}, metadata={"step": 1})
    tz.save(delta := io.BytesIO(), {"values": VALUES}, base={"values": VALUES.copy()})
    report = TensorReport(0, 1, "dense", "int8", (5, 6), 30, 20, "lut")
    return {
        "open-archives": [tz.open(archive), tz.open(delta, base={"values": VALUES}), tz.open(archive)["values"]],
        "url": Url("memory://folder/model.tzip", {"option": 1}),  # Inside the pickle of an archive at a URL.
        "bounded-integrations": [Tensorzip(abs_error=0.5), TensorzipCodec(abs_error=0.5)],
        "checkpoint-storage": [CheckpointIO(2), StorageWriter("/checkpoint", 2), StorageReader("/checkpoint")],
        "tflite-model": CompressedModel(b"model", [report], 256),
        "specific-errors": [kind("why") for kind in SPECIFIC_ERRORS],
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

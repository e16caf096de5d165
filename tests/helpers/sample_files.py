"""The input files that the manual's examples name, made in the current folder."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image
from samples import field
from support import PACKAGE, weights

import tensorzip as tz

DOCS = Path(__file__).parents[2] / "docs"


def photo(path, angle=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.open(PACKAGE / "data" / "chelsea.png").rotate(angle).crop((150, 80, 246, 176)).save(path)


def photos(*paths):
    for number, path in enumerate(paths):
        photo(path, 20 * number)


def checkpoint(path):
    import torch

    torch.save({"weight": torch.from_numpy(weights((40, 50)))}, path)


def shards():
    safetensors.numpy.save_file({"weight": weights((40, 50))}, "model-1.safetensors")
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": {"weight": "model-1.safetensors"}}))


def three_arrays():
    Path("arrays").mkdir()
    arrays = tz.fractal.encode_blocks(np.arange(256, dtype="u1").reshape(16, 16))
    for name, array in zip(("scales", "offsets", "indices"), arrays, strict=True):
        np.save(f"arrays/{name}.npy", array)


def climate():
    import xarray

    kelvins = 280 + 10 * field((24, 40, 60))
    kelvins[:, :9, :9] = np.nan
    data = xarray.Dataset({"temperature": (("time", "lat", "lon"), kelvins)}, {"lat": np.linspace(-88.3, 88.3, 40)})
    data.to_netcdf("climate.nc", encoding={"temperature": {"_FillValue": -999.0, "chunksizes": (12, 40, 60)}})


def spec():
    Path("spec.yaml").write_text(re.search(r"```yaml\n(.*?)```", (DOCS / "microcontrollers.md").read_text(), re.S)[1])


def make_those_in(example, shared):
    makers = {
        "photo.jpg": lambda: photo("photo.jpg"),
        "photo.png": lambda: photo("photo.png"),
        "photos/": lambda: photos("photos/dog.png", "photos/pets/cat.jpg"),
        "sprites/": lambda: photos("sprites/a.png", "sprites/b.png"),
        "frames/": lambda: photos("frames/1.png", "frames/2.png"),
        "arrays/": three_arrays,
        "model.safetensors": lambda: safetensors.numpy.save_file({"weight": weights((40, 50))}, "model.safetensors"),
        "model.safetensors.index.json": shards,
        "model.pt": lambda: checkpoint("model.pt"),
        "step1.pt": lambda: checkpoint("step1.pt"),
        "step2.pt": lambda: checkpoint("step2.pt"),
        "spec.yaml": spec,
        "climate.nc": climate,
        "fields.npz": lambda: np.savez("fields.npz", pressure=field((40, 60))),
        "model.tflite": lambda: shutil.copy(shared() / "tflite" / "micro_speech_quantized.tflite", "model.tflite"),
        "model.caffemodel": lambda: shutil.copy(shared() / "caffe" / "mtcnn_det1.caffemodel", "model.caffemodel"),
    }
    for name, make in makers.items():
        if re.search(f"{re.escape(name)}(?![.\\w])", example):
            make()

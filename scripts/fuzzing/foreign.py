"""Small files in each of the other formats that we read."""

import functools
import io
import json
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import caffe_support
import numpy as np
import png
import safetensors.numpy
import tflite_support
import torch7_support as t7
from golden.archives import state_of_dates, state_of_torch
from PIL import Image
from samples import photo
from support import noise, weights

from fuzzing import containers
from fuzzing.cases import Seed
from fuzzing.mutations import to_bytes
from tensorzip.formats import paddle, tflite

_TENSORS = {"a": weights((2, 3)), "b": noise(4, "i2"), "c": np.zeros((0, 2), "u1")}


def _written(write: Callable[..., object], *arguments: Any, **options: Any) -> bytes:
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def _with_text_header(lead: bytes, width: int, data: bytes) -> Seed:
    """For a file in which `lead` is followed by a length of this many bytes, and that much text."""
    start = len(lead) + width
    stop = start + int.from_bytes(data[len(lead) : start], "little")

    def join(parts: list[Any]) -> bytes:
        header = to_bytes(parts[0])
        return lead + len(header).to_bytes(width, "little") + header + parts[1]

    return Seed([data[start:stop].decode(), data[stop:]], join)


def safetensors_files() -> Iterator[Seed]:
    data = safetensors.numpy.save(_TENSORS, {"k": "v"})
    yield from [_with_text_header(b"", 8, data)] * 3
    yield Seed.whole(data)


@functools.cache
def shard_folder() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "a").write_bytes(safetensors.numpy.save(_TENSORS))
    Path(folder.name, "tensor").write_bytes(npy_of(noise(3)))
    return folder


def sharded_indexes() -> Iterator[Seed]:
    index = {"metadata": {"total_size": 35}, "weight_map": {"a": "a", "b": "a", "tensor": "tensor"}}
    yield Seed([json.dumps(index)], lambda parts: to_bytes(parts[0]))


def npy_of(array: np.ndarray) -> bytes:
    return _written(np.save, array)


def npz_of(save: Callable[..., None]) -> bytes:
    seed, _ = containers.zip_seeds(_written(save, a=weights((2, 3)), b=np.asfortranarray(noise((3, 2), "u1,<i2"))))
    return seed.join(seed.parts)  # With no date in it.


def npy_files() -> Iterator[Seed]:
    record = [("x", "<f4", (2,)), ("ж", [("y", "S2")])]
    for array in (weights((2, 3)), np.asfortranarray(noise((3, 2), ">i2")), noise(2, record), noise((), "M8[s]")):
        data = npy_of(array)
        yield from (_with_text_header(data[:8], 2 if data[6] == 1 else 4, data), Seed.whole(data))


def npz_files() -> Iterator[Seed]:
    for save in (np.savez, np.savez_compressed):
        yield from containers.zip_seeds(npz_of(save))


def _torch_file(**options: Any) -> bytes:
    import torch

    weight = torch.arange(6.0).reshape(2, 3)
    contents = {"w": weight, "more": [weight.T[1:], torch.ones(2, dtype=torch.bfloat16)], "lr": {"at": (0.1, None)}}
    contents["state"] = torch.nn.BatchNorm1d(1).state_dict()
    contents["others"] = [np.eye(2), np.float32(1), {1}, weight.cfloat().conj(), torch.Size([2]), torch.device("cpu")]
    contents["later"] = [state_of_torch(), state_of_dates() | {"pair": None}]
    return _written(lambda file: torch.save(contents, file, **options))


def torch_zips() -> Iterator[Seed]:
    for protocol in (2, 5):
        yield from _torch_zip(protocol)


def _torch_zip(protocol: int) -> Iterator[Seed]:
    members, whole = containers.zip_seeds(_torch_file(pickle_protocol=protocol))
    pickled, *others = members.parts
    yield from (members, whole, Seed([pickled], lambda parts: members.join(parts + others)))


def torch_legacy_files() -> Iterator[Seed]:
    # A storage's key is its address, which differs from run to run.
    data = _torch_file(_use_new_zipfile_serialization=False)
    for number, key in enumerate(dict.fromkeys(re.findall(rb"X.\0\0\0\d{6,}", data, re.DOTALL))):
        data = data.replace(key, b"X\2\0\0\0%02d" % number)
    yield Seed.whole(data)


def tflite_models() -> Iterator[Seed]:
    sketch = tflite_support.Sketch().output(noise((2, 3), "i1"), zero_points=[0, 1]).output(weights(2), "")
    yield Seed.whole(bytes(sketch))
    model = tflite_support.Sketch().output(tflite_support.few_values((4, 16), "int8"), zero_points=[0] * 4)
    with tempfile.TemporaryDirectory() as folder:
        for method in (tflite_support.lut(2, 0), "huffman: ", "pruning: "):
            (spec := Path(folder, "spec.yaml")).write_text(tflite_support.spec_text({0: method}))
            yield Seed.whole(tflite.compress_model(bytes(model), spec=spec).data)


def paddle_tars(gzipped: bool) -> Iterator[Seed]:
    parameters = paddle.Parameters()
    parameters.add(paddle.ParameterConfig(name="w", size=6, dims=[2, 3], learning_rate=0.5), weights((2, 3)))
    data = _written(parameters.to_tar)
    seed = containers.tar_seed(data, gzipped)
    yield from (seed, seed, Seed.whole(seed.join(seed.parts)))
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as new:
        for member in old:
            member.pax_headers = {"path": member.name, "size": str(member.size), "GNU.sparse.minor": "0"}
            new.addfile(member, old.extractfile(member))
    yield containers.tar_seed(file.getvalue(), gzipped)


def caffe_models() -> Iterator[Seed]:
    field, layer = caffe_support.field, caffe_support.layer
    flags = field(3, b"in") + field(117, field(6, 1)) + field(139, b"\x1d\0\0\0\x3f")
    yield Seed.whole(field(1, b"net") + layer("a", "Scale", weights((2, 1)), weights(1, "f8"), more=flags) * 2)
    old_blob = b"".join(field(number, 1) for number in range(1, 5)) + field(5, bytes(4))
    v1, v0 = field(4, b"a") + field(5, 4) + field(6, old_blob), field(1, field(1, b"b") + field(50, old_blob))
    yield Seed.whole(field(2, v1) + field(2, v0))


def torch7_files(*encodings: str) -> Iterator[Seed]:
    storage, shared = t7.Storage(np.arange(6, dtype="f4")), {"on": True}
    module = t7.Instance("nn.Linear", {"w": t7.View(storage, (2, 2), (1, 2), 2), "b": t7.View(storage, (3,), (0,))})
    tables = {"x": shared, "y": shared, 1: [0.5, "s"], "f": t7.Function([1]), "v": t7.Instance("tds.Vec", [storage])}
    for value in (noise((2, 3), "i2"), module, tables, t7.compressed(np.arange(6, dtype="i4").reshape(2, 3), sub=True)):
        yield from (Seed.whole(t7.dumps(value, encoding)) for encoding in encodings)


def _image(kind: str, mode: str, **options: Any) -> bytes:
    image = Image.fromarray(photo(6, 7))
    image = image.quantize(4) if mode == "P" else image.convert("L" if mode == "I;16" else mode).convert(mode)
    return _written(image.save, kind, **options)


def png_images() -> Iterator[Seed]:
    files = [_image("PNG", mode) for mode in ("1", "LA", "RGBA", "I;16")]
    files += [_image("PNG", "P", transparency=1), _image("PNG", "RGB", transparency=(1, 2, 3), icc_profile=b"icc")]
    for options in ({"bitdepth": 16, "greyscale": False, "interlace": True}, {"bitdepth": 2, "transparent": 1}):
        writer = png.Writer(3, 3, **{"greyscale": True} | options)
        files.append(_written(writer.write, (noise((3, 3 * writer.planes)) % 4).tolist()))
    yield from map(containers.png_seed, files)
    yield Seed.whole(files[0])


def other_images() -> Iterator[Seed]:
    modes = {"JPEG": "L CMYK", "GIF": "P", "BMP": "1 P RGB", "TIFF": "RGB F", "WEBP": "RGBA", "PPM": "1 RGB I;16 F"}
    files = [_image(kind, mode) for kind, names in (modes | {"QOI": "RGBA"}).items() for mode in names.split()]
    files += [_image("JPEG", "RGB", progressive=True), _image("GIF", "P", transparency=1, disposal=2)]
    files += [_image("TIFF", "P", compression="tiff_lzw"), _image("WEBP", "RGB", lossless=True), b"P2 2 1 9 3 4\n"]
    yield from map(Seed.whole, files)

"""Loading image files of 2 MB, our files through Pillow, and a set as PNG files."""

import io
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import tensorzip as tz
from tensorzip.cli import main

from .samples import sample


class ImageFiles:
    params = ["TIFF", "LZW TIFF", "12-bit PGM"]
    param_names = ["format"]

    def setup(self, kind: str) -> None:
        stack = np.random.default_rng(0).integers(0, 4096, (16, 256, 256), np.uint16)
        self.file = io.BytesIO()
        if kind == "12-bit PGM":
            self.file.write(b"P5 256 4096 4095\n" + stack.astype(">u2").tobytes())
        else:
            tifffile.imwrite(self.file, stack, compression="lzw" if kind == "LZW TIFF" else None)

    def time_load(self, kind: str) -> None:
        tz.load(io.BytesIO(self.file.getvalue()))


class PillowPlugin:
    params = ["TZIP", "PNG"]
    param_names = ["format"]
    timeout = 300  # the first case may have to compile

    def setup(self, kind: str) -> None:
        from tensorzip.integrations import pillow

        pillow.register()
        self.image, self.file = Image.fromarray(sample("photo")), io.BytesIO()
        self.image.save(self.file, kind)
        self.time_open(kind)  # loads the kernels

    def time_save(self, kind: str) -> None:
        self.image.save(io.BytesIO(), kind)

    def time_open(self, kind: str) -> None:
        Image.open(self.file).load()


class SetToPng:
    """`tensorzip convert set.tzip folder/ --to png`, on 32 pictures."""

    params = ["mixed sizes", "batch"]
    param_names = ["kind"]
    timeout = 300  # the first case may have to compile

    def setup(self, kind: str) -> None:
        photo, self.folder = sample("photo"), tempfile.TemporaryDirectory()
        tensors = {f"{i}.jpg": photo[: 112 + i, 4 * i : 4 * i + 128] for i in range(32)}
        if kind == "batch":
            tensors = {"images": np.stack([photo[:128, 4 * i : 4 * i + 128] for i in range(32)])}
        self.archive = Path(self.folder.name, "set.tzip")
        tz.save(self.archive, tensors)
        self.time_convert(kind)  # loads the kernels

    def teardown(self, _: str) -> None:
        self.folder.cleanup()

    def time_convert(self, _: str) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder.name) as output:
            if main(["convert", str(self.archive), output, "--to", "png", "-T", "1"]):
                raise RuntimeError("the conversion failed")

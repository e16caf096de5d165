"""Loading image files of 2 MB, and our files through Pillow."""

import io

import numpy as np
import tifffile
from PIL import Image

import tensorzip as tz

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

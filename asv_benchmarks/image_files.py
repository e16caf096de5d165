"""Loading image files of 2 MB."""

import io

import numpy as np
import tifffile

import tensorzip as tz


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

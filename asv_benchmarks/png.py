"""Writing standard PNG files."""

import numpy as np

import tensorzip as tz

from .samples import drawing, sample


class ToPng:
    params = [["photo", "drawing"], [0, 1, 2]]
    param_names = ["picture", "quality"]
    timeout = 300  # the first case may have to compile

    def setup(self, picture: str, quality: int) -> None:
        self.pixels = sample(picture) if picture == "photo" else drawing(np.random.default_rng(0))
        self.data = tz.to_png(self.pixels, quality, threads=1)

    def time_to_png(self, _: str, quality: int) -> None:
        tz.to_png(self.pixels, quality, threads=1)

    def track_size(self, *_: object) -> int:
        return len(self.data)

    track_size.unit = "bytes"

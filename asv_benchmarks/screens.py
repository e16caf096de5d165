"""A screenshot: text on a panel, over a gradient, beside a photograph."""

import numpy as np
from PIL import Image, ImageDraw

import tensorzip as tz

from .samples import sample


class Screenshot:
    params = [[0, 1, 2]]
    param_names = ["quality"]
    timeout = 300  # the first case may have to compile

    def setup(self, quality: int) -> None:
        image, random = Image.linear_gradient("L").resize((1280, 720)).convert("RGB"), np.random.default_rng(0)
        pen = ImageDraw.Draw(image)
        pen.rectangle([40, 40, 900, 680], "white")
        for top in range(50, 660, 18):
            pen.text((50, top), "".join(random.choice(list("etaoin shrdlu"), 110)), "navy", font_size=14)
        image.paste(Image.fromarray(sample("photo")[:200, :300]), (940, 60))
        self.pixels = np.array(image)
        self.compressed = tz.compress(self.pixels, quality, threads=1)
        tz.decompress(self.compressed, threads=1)  # loads the kernels

    def time_compress(self, quality: int) -> None:
        tz.compress(self.pixels, quality, threads=1)

    def time_decompress(self, _: int) -> None:
        tz.decompress(self.compressed, threads=1)

    def track_size(self, _: int) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"

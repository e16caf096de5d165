"""The automatic choice on data with structure, and one image out of a batch."""

import numpy as np

import tensorzip as tz

from .samples import STRUCTURED, sample


class Structure:
    params = [list(STRUCTURED)]
    param_names = ["data"]
    timeout = 300  # the first case may have to compile

    def setup(self, data: str) -> None:
        self.array = STRUCTURED[data](np.random.default_rng(0))
        self.compressed = tz.compress(self.array, threads=1)
        tz.decompress(self.compressed, threads=1)  # loads the kernels

    def time_compress(self, _: str) -> None:
        tz.compress(self.array, threads=1)

    def time_decompress(self, _: str) -> None:
        tz.decompress(self.compressed, threads=1)

    def track_size(self, _: str) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"


class Photograph:
    """The image coder of quality 2."""

    params = [["uint8", "uint16"]]
    param_names = ["dtype"]
    timeout = 300

    def setup(self, dtype: str) -> None:
        photo = sample("photo")
        fine = np.random.default_rng(0).integers(16, size=photo.shape, dtype=np.uint16)
        self.array = photo if dtype == "uint8" else photo.astype(dtype) * 16 + fine
        self.compressed = tz.compress(self.array, 2, threads=1)
        tz.decompress(self.compressed, threads=1)  # loads the kernels

    def time_compress(self, _: str) -> None:
        tz.compress(self.array, 2, threads=1)

    def time_decompress(self, _: str) -> None:
        tz.decompress(self.compressed, threads=1)

    def track_size(self, _: str) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"


class Batch:
    """256 crops of the photo, each 64 x 64."""

    timeout = 300

    def setup(self) -> None:
        photo, self.random = sample("photo"), np.random.default_rng(0)
        corners = self.random.integers(np.subtract(photo.shape[:2], 64), size=(256, 2))
        self.store = tz.CompressedTensor(np.stack([photo[y : y + 64, x : x + 64] for y, x in corners]), threads=1)
        self.store[0]  # loads the kernels

    def time_one_random_image(self) -> None:
        self.store[self.random.integers(256)]

    def track_size(self) -> int:
        return self.store.compressed_nbytes

    track_size.unit = "bytes"

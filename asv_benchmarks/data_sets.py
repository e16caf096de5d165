"""Reading parts of a stored data set, and adding to it. It stays in memory, so no disk is measured."""

import io

import numpy as np

import tensorzip as tz


class DataSet:
    """256 images with a chunk each, and then 100 small additions."""

    timeout = 300  # the first case may have to compile

    def setup(self) -> None:
        random = np.random.default_rng(0)
        images = random.integers(-2, 3, (256, 64, 64, 3)).cumsum(axis=2).astype(np.uint8)
        self.file = io.BytesIO()
        tz.save(self.file, {"images": images}, chunks=(1, -1, -1, -1))
        for number in range(100):
            with tz.open(self.file, "a") as archive:
                archive[f"labels{number}"] = np.arange(number)
        self.stored = tz.open(self.file, threads=1)["images"]
        self.points = tuple(random.integers(0, size, 100_000) for size in images.shape)
        self.time_one_image()  # loads the kernels

    def time_one_image(self) -> None:
        self.stored[17]

    def time_points(self) -> None:
        self.stored[self.points]

    def time_open(self) -> None:
        tz.open(self.file).close()

    def time_add(self) -> None:
        with tz.open(io.BytesIO(self.file.getvalue()), "a") as archive:
            archive["more"] = np.arange(100)

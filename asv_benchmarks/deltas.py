"""Replacing a file among many others, and loading a delta whose base has other chunks."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np

import tensorzip as tz

from .samples import weights


class Replacing:
    """A small archive is saved again and again, in a folder that must be searched for its deltas."""

    params = [0, 5000]
    param_names = ["other_archives"]

    def setup(self, others: int) -> None:
        self.folder, self.tensors = Path(tempfile.mkdtemp()), {"w": np.arange(1000)}
        tz.save(self.folder / "best.tzip", self.tensors)
        for number in range(others):
            shutil.copy(self.folder / "best.tzip", self.folder / f"{number}.tzip")
        self.time_save(others)

    def teardown(self, _: int) -> None:
        shutil.rmtree(self.folder)

    def time_save(self, _: int) -> None:
        tz.save(self.folder / "best.tzip", self.tensors)


class BaseChunks:
    """A float32 matrix of 16 MiB, whose delta is cut into rows."""

    params = ["rows", "columns"]
    param_names = ["base_chunks"]
    timeout = 300  # the first case may have to compile

    def setup(self, cut: str) -> None:
        tensors = {"w": weights(np.float32, 16 << 20).reshape(2048, 2048)}
        self.base, self.delta = io.BytesIO(), io.BytesIO()
        tz.save(self.base, tensors, chunks=(128, -1) if cut == "rows" else (-1, 128))
        tz.save(self.delta, tensors, base=self.base, chunks=(128, -1))

    def time_load(self, _: str) -> None:
        tz.load(self.delta, base=self.base, threads=1)

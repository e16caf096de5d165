"""Replacing a file among many others, loading a delta whose base has other chunks, and small updates."""

import io
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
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


class SmallUpdates:
    """One in a hundred of 32 MiB of bfloat16 weights moves by a step."""

    timeout = 300  # the first case may have to compile

    def setup(self) -> None:
        rows = weights(np.float32, 64 << 20).astype(ml_dtypes.bfloat16).reshape(16, 1024, 1024)
        moved = (rows.view("u2") + (np.random.default_rng(0).random(rows.shape, "f4") < 0.01)).view(rows.dtype)
        self.old, self.new = ({str(number): row for number, row in enumerate(each)} for each in (rows, moved))
        self.live = {name: tensor.copy() for name, tensor in self.old.items()}
        self.there, self.back = io.BytesIO(), io.BytesIO()
        tz.save(self.there, self.new, base=self.old)
        tz.save(self.back, self.old, base=self.new)
        self.time_apply_and_undo()

    def time_make(self) -> None:
        tz.save(io.BytesIO(), self.new, base=self.old, threads=1)

    def time_apply_and_undo(self) -> None:
        for patch in self.there, self.back:
            tz.load(patch, base=self.live, out=self.live, threads=1)

    def track_bytes(self) -> int:
        return len(self.there.getvalue())

"""Saving and loading a small checkpoint, whole and as a delta. It stays in memory, so no disk is measured."""

import io

import ml_dtypes
import numpy as np

import tensorzip as tz

from .samples import sample, weights


class Archive:
    """Four bfloat16 matrices of 1 MiB and 64 small vectors. In the delta 1% have moved; in the fine-tune, all."""

    params = ["whole", "delta", "fine-tune"]
    param_names = ["kind"]
    timeout = 300  # the first case may have to compile

    def setup(self, kind: str) -> None:
        random = np.random.default_rng(0)
        base = {f"weight{i}": matrix for i, matrix in enumerate(np.split(weights(ml_dtypes.bfloat16, 4 << 20), 4))}
        self.tensors = {
            name: (matrix.view(np.uint16) + (random.random(matrix.shape) < 0.01)).view(matrix.dtype)
            for name, matrix in base.items()
        } | {f"bias{i}": random.standard_normal(256, np.float32) for i in range(64)}
        if kind == "fine-tune":
            moved = {name: matrix + random.normal(0, 1e-3, matrix.shape) for name, matrix in base.items()}
            self.tensors = {f"model.{name}": matrix.astype(ml_dtypes.bfloat16) for name, matrix in moved.items()}
        self.options = {"base": None if kind == "whole" else base, "threads": 1}
        self.file = io.BytesIO()
        tz.save(self.file, self.tensors, **self.options)
        self.time_load(kind)  # loads the kernels

    def time_save(self, _: str) -> None:
        tz.save(io.BytesIO(), self.tensors, **self.options)

    def time_load(self, _: str) -> None:
        tz.load(self.file, **self.options)

    def time_open_and_slice(self, _: str) -> None:
        with tz.open(self.file, **self.options) as archive:
            archive[next(iter(self.tensors))][100:108]

    def track_size(self, _: str) -> int:
        return len(self.file.getvalue())

    track_size.unit = "bytes"


class SmallTensors:
    """An adapter: 2,000 matrices of 8 KiB, where the cost of each tensor counts for more than its bytes."""

    params = ["float32", "bfloat16"]
    param_names = ["dtype"]
    timeout = 300  # the first case may have to compile

    def setup(self, dtype: str) -> None:
        matrices = weights(getattr(ml_dtypes, dtype, np.float32), 2048 * 8192).reshape(2048, 8, -1)[:2000]
        self.tensors = {f"layers.{i}.lora_A.weight": matrix for i, matrix in enumerate(matrices)}
        self.file = io.BytesIO()
        tz.save(self.file, self.tensors, threads=1)
        self.time_load(dtype)  # loads the kernels

    def time_save(self, _: str) -> None:
        tz.save(io.BytesIO(), self.tensors, threads=1)

    def time_load(self, _: str) -> None:
        tz.load(self.file, threads=1)


class Batch:
    """Unrelated tiles of a photograph, saved with no `chunks` and read one at a time."""

    params = [32, 64]
    param_names = ["side"]
    timeout = 300  # the first case may have to compile

    def setup(self, side: int) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(sample("photo"), (side, side, 3))
        places = np.random.default_rng(0).integers(windows.shape[:2], size=(256, 2))
        self.tensors = {"images": windows[places[:, 0], places[:, 1], 0]}
        self.file = io.BytesIO()
        tz.save(self.file, self.tensors, threads=1)
        self.stored = tz.open(self.file, threads=1)["images"]
        self.time_read_one(side)  # loads the kernels

    def time_save(self, _: int) -> None:
        tz.save(io.BytesIO(), self.tensors, threads=1)

    def time_read_one(self, _: int) -> None:
        self.stored[100]

    def track_size(self, _: int) -> int:
        return len(self.file.getvalue())

    track_size.unit = "bytes"

"""Rescuing the tensors of an archive that has lost its end."""

import io

import numpy as np

import tensorzip as tz

from .samples import weights


class Salvage:
    """16 MiB of weights, in a few tensors or in many."""

    params = [4, 4096]
    param_names = ["tensors"]

    def setup(self, count: int) -> None:
        parts = np.split(weights(np.float32, 16 << 20).ravel(), count)
        tz.save(file := io.BytesIO(), {f"layer.{number}": part for number, part in enumerate(parts)})
        self.cut = file.getvalue()[:-100]

    def time_salvage(self, _: int) -> None:
        tz.salvage(io.BytesIO(self.cut), io.BytesIO())

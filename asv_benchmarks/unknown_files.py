"""Packing files that have no reader: finding the numbers in them, and not being slowed where there are none."""

import io

import ml_dtypes
import numpy as np

from tensorzip.archive.format.options import Options
from tensorzip.archive.packing import pack

from .samples import weights


class UnknownFile:
    """4 MiB in four parts, each after a header of odd length."""

    params = ["bfloat16", "noise"]
    param_names = ["kind"]
    timeout = 300  # the first case may have to compile

    def setup(self, kind: str) -> None:
        values = weights(ml_dtypes.bfloat16, 4 << 20)
        if kind == "noise":
            values = np.random.default_rng(0).integers(0, 256, 4 << 20, np.uint8)
        self.data = b"".join(b"a header." + part.tobytes() for part in np.split(values, 4))
        self.time_pack(kind)  # loads the kernels

    def time_pack(self, _: str) -> None:
        pack.pack(io.BytesIO(self.data), io.BytesIO(), options=Options(threads=1))

    def track_size(self, _: str) -> int:
        pack.pack(io.BytesIO(self.data), archive := io.BytesIO())
        return len(archive.getvalue())

    track_size.unit = "bytes"

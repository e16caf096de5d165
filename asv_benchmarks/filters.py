"""The Sub filter and its inverse, beside the NumPy that does the same."""

import numpy as np

import tensorzip as tz

from .samples import NAMES, sample


class SubFilter:
    params = [["tensorzip", "peer NumPy"], NAMES, [0, 1]]
    param_names = ["contender", "data", "axis"]
    timeout = 300

    def setup(self, contender: str, data: str, axis: int) -> None:
        array = sample(data)
        bits = array.view(f"u{array.itemsize}")
        if contender == "tensorzip":
            self.forward = lambda: tz.sub_filter(array, axis, threads=1)
            self.inverse = lambda: tz.inverse_sub_filter(array, axis, threads=1)
        else:
            self.forward = lambda: np.diff(bits, axis=axis, prepend=bits.dtype.type(0))
            self.inverse = lambda: np.cumsum(bits, axis, bits.dtype)
        self.forward(), self.inverse()  # loads the kernels

    def time_forward(self, *_: object) -> None:
        self.forward()

    def time_inverse(self, *_: object) -> None:
        self.inverse()


class SubFilterMemory:
    """On 64 MiB, so that a stray copy stands out from the interpreter."""

    def setup_cache(self) -> None:
        tz.inverse_sub_filter(tz.sub_filter(np.ones(64, np.float32)))  # compiles in another process

    def setup(self) -> None:
        self.array = np.ones((4096, 4096), np.float32)

    def peakmem_forward(self) -> None:
        tz.sub_filter(self.array, threads=1)

    def peakmem_inverse(self) -> None:
        tz.inverse_sub_filter(self.array, threads=1)


class SubFilterSize:
    """What the filter saves in front of zlib."""

    params = NAMES
    param_names = ["data"]

    def track_size(self, data: str) -> int:
        return len(tz.compress(sample(data), apply_sub_filter=True, axis=1, codec="zlib", threads=1))

    track_size.unit = "bytes"

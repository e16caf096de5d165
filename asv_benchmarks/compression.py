"""Time, size and peak memory of every contender."""

from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np

from .contenders import CONTENDERS
from .samples import NAMES, sample, weights


class Compression:
    params = [list(CONTENDERS), NAMES]
    param_names = ["contender", "data"]
    timeout = 300  # the first case may have to compile

    def setup(self, contender: str, data: str) -> None:
        self.compress, self.decompress = CONTENDERS[contender](sample(data))
        self.compressed = self.compress()
        self.decompress(self.compressed)  # loads the kernels

    def time_compress(self, *_: str) -> None:
        self.compress()

    def time_decompress(self, *_: str) -> None:
        self.decompress(self.compressed)

    def track_size(self, *_: str) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"


class PeakMemory:
    """On 16 MiB of bfloat16 weights. asv counts the whole process, so the inputs are made beforehand in another."""

    params = list(CONTENDERS)
    param_names = ["contender"]
    timeout = 300

    def setup_cache(self) -> None:
        array = weights(ml_dtypes.bfloat16, 16 << 20)
        array.tofile("weights")
        for name, prepare in CONTENDERS.items():
            with suppress(NotImplementedError):
                compress, decompress = prepare(array)
                Path(name).write_bytes(compress())
                decompress(Path(name).read_bytes())  # so that the compiler's memory is never what is measured

    def setup(self, contender: str) -> None:
        _, self.decompress = CONTENDERS[contender](weights(ml_dtypes.bfloat16, 2048))

    def peakmem_compress(self, contender: str) -> None:
        compress, _ = CONTENDERS[contender](
            np.fromfile("weights", np.uint16).view(ml_dtypes.bfloat16).reshape(-1, 1024)
        )
        compress()

    def peakmem_decompress(self, contender: str) -> None:
        self.decompress(Path(contender).read_bytes())

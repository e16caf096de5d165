"""What a new process waits for, beside the import of NumPy, which is the floor; and the cost of one kernel call."""

import numpy as np

from tensorzip.codecs.values import zigzag

_ROUND_TRIP = """
import numpy as np, tensorzip as tz
tz.decompress(tz.compress(np.random.default_rng(0).standard_normal(1 << 18, np.float32)))
"""


class Startup:
    def timeraw_import(self) -> str:
        return "import tensorzip"

    def timeraw_import_numpy(self) -> str:
        return "import numpy"

    def timeraw_first_round_trip(self) -> str:
        return _ROUND_TRIP


class KernelCall:
    def setup(self) -> None:
        self.words = np.zeros(4, np.uint8)

    def time_call(self) -> None:
        zigzag.reorder(self.words)

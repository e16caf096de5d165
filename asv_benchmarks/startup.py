"""What a new process waits for, beside the import of Numba, which is the floor."""

import subprocess
import sys

_ROUND_TRIP = """
import numpy as np, tensorzip as tz
tz.decompress(tz.compress(np.random.default_rng(0).standard_normal(1 << 18, np.float32)))
"""


class Startup:
    timeout = 300

    def setup_cache(self) -> None:
        subprocess.run([sys.executable, "-c", _ROUND_TRIP], check=True)  # fills the kernel cache

    def timeraw_import(self) -> str:
        return "import tensorzip"

    def timeraw_import_numba(self) -> str:
        return "import numba"

    def timeraw_first_round_trip(self) -> str:
        return _ROUND_TRIP

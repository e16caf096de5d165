"""Settings for the `tensorzip` command's own process. A program that imports the library is left as it is.

They must come before NumPy is imported, which the package does before any of `cli` can run.
"""

import atexit
import gc
import os
import sys
from pathlib import Path


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module that it was told to run
        return sys.orig_argv[-len(sys.argv) :][:1] in (["tensorzip"], ["-mtensorzip"])
    return Path(program).name in ("tensorzip", "tensorzip.exe")


if _is_the_command():
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the cores that we need
    gc.set_threshold(500_000)  # importing NumPy and Numba makes many objects and no garbage
    atexit.register(gc.freeze)  # nor need they be searched at exit

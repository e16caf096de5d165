"""Build the stand-in driver and run these tests under it: python tests/stand_in [PYTEST_ARGUMENT...]

It needs Linux on x86-64, GCC 11 or later, and the cuda extra.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = "-std=gnu2x -O2 -Wall -Wextra -Wshadow -Werror -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1"

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["gcc", *FLAGS.split(), "-o", Path(folder, "libcuda.so.1"), HERE / "libcuda.c"], check=True)
    Path(folder, "libcuda.so").symlink_to("libcuda.so.1")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE, *sys.argv[1:]]
    sys.exit(subprocess.call(command, env=os.environ | {"LD_LIBRARY_PATH": folder, "STAND_IN_DRIVER": "1"}))

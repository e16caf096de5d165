"""Times the C reader on each tensor of an archive: python scripts/time_c_reader.py ARCHIVE

Run `make -C c` first, or give another build's folder as a second argument.
A tensor is compressed afresh, and its figure is the best of five calls of tz_decode.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorzip as tz

SOURCE = Path(__file__).parents[1] / "c"
WRAPPER = b"""#include "tensorzip.h"
int decode(void *frame, size_t size, void *out, size_t capacity) { return tz_decode(frame, size, out, capacity, -1); }
"""


def load_library(build: Path, folder: Path) -> ctypes.CDLL:
    """The objects hide their symbols, so a wrapper is linked with them."""
    inputs = ["-I", SOURCE, "-xc", "-", "-xnone", build / "libtensorzip.a", "-lzstd", "-lz", "-lm"]
    subprocess.run(["cc", "-shared", "-fPIC", *inputs, "-o", folder / "reader.so"], input=WRAPPER, check=True)
    library = ctypes.CDLL(folder / "reader.so")
    library.decode.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    return library


def seconds_to_decode(library: ctypes.CDLL, frame: bytes) -> float:
    expected = tz.decompress(frame).tobytes()
    out, times = ctypes.create_string_buffer(len(expected)), []
    for _ in range(5):
        start = time.thread_time()
        status = library.decode(frame, len(frame), out, len(expected))
        times.append(time.thread_time() - start)
        if status or out.raw != expected:
            sys.exit("the C reader did not give the tensor back")
    return min(times)


def main(archive: str, build: str | Path = SOURCE / "build") -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = load_library(Path(build), Path(folder))
    arrays = tz.load(archive)
    seconds = [
        [seconds_to_decode(library, tz.compress(array, quality)) for quality in range(3)] for array in arrays.values()
    ]
    sizes = [array.nbytes for array in arrays.values()]
    print("MB/s at qualities 0, 1 and 2")
    for name, size, row in zip([*arrays, "all"], [*sizes, sum(sizes)], [*seconds, np.sum(seconds, 0)], strict=True):
        print(*(f"{size / each / 1e6:6.0f}" for each in row), f" {name}, {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])

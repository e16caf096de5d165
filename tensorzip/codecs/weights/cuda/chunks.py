"""The table of chunks that the kernels for weights share, and reading its source, which is words of 32 bits.

Every figure in the table is the host's, and is trusted. No byte of the source is: its checksum is found alongside.
"""

import numpy as np

from tensorzip.backend.gpu import DeviceArray
from tensorzip.kernels.cuda.support import device_function

# The columns. START, DATA and END are where a chunk, its encoded data and its CRC begin in the source, and SEED is the
# CRC's starting value. OUT is where its WORDS go. The kernels leave CHECKSUM and FAULT at 0 if the chunk is sound.
START, DATA, END, SEED, WORDS, OUT, CHECKSUM, FAULT = range(8)


@device_function
def byte_at(source: DeviceArray, at: int) -> np.int64:
    return (np.int64(source[at >> 2]) >> (8 * (at & 3))) & 0xFF


@device_function
def four_at(source: DeviceArray, at: int) -> np.int64:
    """Four bytes from any offset, little-endian."""
    both = np.int64(source[at >> 2]) | (np.int64(source[(at >> 2) + 1]) << 32)
    return (both >> (8 * (at & 3))) & 0xFFFF_FFFF

"""NumPy's .npy files, read without ever unpickling."""

import io
import math
from typing import Any, BinaryIO

from numpy.lib import format as npy
from numpy.typing import NDArray

from tensorzip.errors import CorruptDataError, TensorzipError

# Version 3 is version 2 with UTF-8 field names, which have no bearing on the size.
_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}


def matches(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a .npy file."""
    return head.startswith(npy.MAGIC_PREFIX)


def read(file: BinaryIO) -> NDArray[Any]:
    """The array in a seekable .npy file."""
    try:
        _check_header(file)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except (TensorzipError, OSError, MemoryError):
        raise
    except Exception as error:  # the header is Python source, and its parser fails in many ways
        raise CorruptDataError(f"damaged .npy header: {error}") from error


def _check_header(file: BinaryIO) -> None:
    """Hold the header to the file's size, because NumPy allocates whatever it claims."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    major, minor = npy.read_magic(file)
    if major not in _HEADER_READERS:
        raise TensorzipError(f".npy version {major}.{minor} is not supported")
    shape, _, dtype = _HEADER_READERS[major](file)
    if dtype.hasobject:
        raise TensorzipError("this .npy file holds pickled Python objects, which tensorzip never loads")
    claimed, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if claimed != present:
        raise CorruptDataError(f"the .npy header describes {claimed:,} bytes of data, but {present:,} follow it")

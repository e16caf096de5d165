"""CRC-32, from zlib-ng or from our kernel, whichever is faster here."""

import functools
import sys
from collections.abc import Callable

from zlib_ng import zlib_ng

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes

SIZE = 4
RESIDUE = 0x2144_DF1C  # The CRC-32 of any bytes followed by their own CRC-32.
_WORTH_A_KERNEL = 128 << 10


def crc32(data: Bytes, start: int = 0) -> int:
    if len(data) < _WORTH_A_KERNEL or "llvmlite.binding" not in sys.modules:  # It would not repay loading LLVM.
        return zlib_ng.crc32(data, start)
    return _fastest()(data, start)


def of_values(values: Array) -> int:
    return crc32(dtypes.as_bytes(values).data)


@functools.cache
def _fastest() -> Callable[[Bytes, int], int]:
    from tensorzip.codecs import crc

    return crc.crc32 if crc.IS_FASTER else zlib_ng.crc32

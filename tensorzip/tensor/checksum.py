"""CRC-32, from zlib-ng or from our kernel, whichever is faster here."""

from zlib_ng import zlib_ng

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

SIZE = 4
RESIDUE = 0x2144_DF1C  # The CRC-32 of any bytes followed by their own CRC-32.
_WORTH_A_KERNEL = 128 << 10


def crc32(data: Bytes, start: int = 0) -> int:
    # The gain does not repay loading LLVM for this alone.
    if len(data) >= _WORTH_A_KERNEL and cpu.is_in_use() and cpu.crc.IS_FASTER:
        return int(cpu.crc.crc32(data, start))
    return zlib_ng.crc32(data, start)


def of_values(values: Array) -> int:
    return crc32(dtypes.as_bytes(values).data)

"""One zlib stream (RFC 1950) for each chunk."""

import numpy as np
from zlib_ng import zlib_ng

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError

LEVELS = (1, 6, 9)


def encode(array: Array, quality: int) -> bytes:
    return zlib_ng.compress(dtypes.as_bytes(array).data, LEVELS[quality])


def decode(data: Bytes, out: Array) -> None:
    stream = zlib_ng.decompressobj()
    try:
        inflated = stream.decompress(data, out.nbytes + 1)
    except zlib_ng.error as error:  # type: ignore[misc]
        raise CorruptDataError(f"a zlib stream is malformed: {error}") from error
    if len(inflated) != out.nbytes or not stream.eof or stream.unused_data:
        raise CorruptDataError(f"a zlib stream does not hold exactly {out.nbytes:,} bytes")
    dtypes.as_bytes(out)[:] = np.frombuffer(inflated, np.uint8)

"""No compression, for noise."""

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError


def encode(array: Array, quality: int) -> Array:
    return dtypes.as_bytes(array)


def decode(data: Bytes, out: Array) -> None:
    if len(data) != out.nbytes:
        raise CorruptDataError(f"a stored chunk has {len(data):,} bytes, not {out.nbytes:,}")
    dtypes.as_bytes(out)[:] = np.frombuffer(data, np.uint8)

"""The four types of float that can be rounded. Kernels see the 16-bit ones as float32."""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType


class Precision(NamedTuple):
    bits: int  # Of the significand.
    lowest_exponent: int  # Of the smallest subnormal number.
    largest: float

    def rounded_down(self, number: float, bits: int | None = None) -> float:
        """Into this type, or to fewer bits."""
        unit = math.ldexp(1, max(math.frexp(number)[1] - (bits or self.bits), self.lowest_exponent))
        return math.floor(number / unit) * unit


_PRECISIONS = {  # By the size and the bits of the exponent.
    (2, 5): Precision(11, -24, 65504.0),
    (2, 8): Precision(8, -133, math.ldexp(255, 120)),
    (4, 8): Precision(24, -149, float(np.finfo(np.float32).max)),
    (8, 11): Precision(53, -1074, float(np.finfo(np.float64).max)),
}


def precision(dtype: DType) -> Precision | None:
    """None for the types that are always kept exactly."""
    is_real = dtypes.word_size(dtype) == dtype.itemsize
    return _PRECISIONS.get((dtype.itemsize, dtypes.exponent_bits(dtype))) if is_real else None


def widened(values: Array) -> Array:
    """As float32 or float64."""
    if values.itemsize > 2:
        return values
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def narrow(singles: Array, out: Array) -> None:
    """From float32 that are not NaN to the nearest of a 16-bit type, with ties to even."""
    if out.dtype.kind == "f":
        out[...] = singles
    else:
        bits = singles.view(np.uint32)
        np.right_shift(bits + 0x7FFF + ((bits >> 16) & 1), 16, out=out.view(np.uint16), casting="unsafe")

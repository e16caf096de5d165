"""The values that a chunk may come back as, and the indices that stand for them."""

import math
import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.bounded import floats, quantizers
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.codecs.bounded.floats import Precision
from tensorzip.codecs.bounded.markers import Extremes
from tensorzip.common import memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.wire import Reader
from tensorzip.errors import CorruptDataError

_START, _LIMITS = struct.Struct("<ddB"), struct.Struct("<ddd")
_STEP_BITS = 7  # So few that a multiple of the step is nearly always a float32, and rounding cannot break the bound.
_STEEPEST = 0.7072  # The greatest slope of a logarithmic lattice's curve, over its height. That of 2**x is 0.6931.


class Method(IntEnum):
    """The numbers are part of the stored format. The first two, from release 0.2.0, have no extremes."""

    UNCLIPPED = 0
    UNCLIPPED_WAVELET = 1
    EVEN = 2
    WAVELET = 3
    LOGARITHMIC = 4


class Lattice(NamedTuple):
    """A chunk's header."""

    bound: float  # Only to be shown.
    step: float
    method: int
    lowest: float = -math.inf
    highest: float = math.inf
    origin: float = 0.0  # Of a logarithmic lattice. For the wavelet, it is the reach of zero and the extremes.

    @classmethod
    def within(cls, bound: Bound, of: Precision, extremes: Extremes) -> "Lattice | None":
        """None if the type is too coarse. The points depend on nothing else, so a rounded value never moves again."""
        allowed = allowed_error(bound, of)
        if bound.is_pointwise:
            share = allowed - 2.0**-of.bits * (1 + allowed)  # Rounding a point into the type takes some of it.
            points = math.ceil(_STEEPEST / 2 * (1 / share + 0.5)) if share > 0 else math.inf  # In each octave.
            method, step = Method.LOGARITHMIC, 1 / points if points < 2 ** (of.bits - 1) else 0
        else:
            # A multiple of a power of two is either a 16-bit float, or nearer to none than the value that it came from.
            method, step = Method.EVEN, of.rounded_down(2 * allowed, _STEP_BITS if of.bits > 16 else 1)
        return cls(bound.error, step, method, extremes.lowest, extremes.highest) if step else None

    @classmethod
    def read(cls, reader: Reader) -> "Lattice":
        bound, step, method = _START.unpack(reader.take(_START.size))
        limits = _LIMITS.unpack(reader.take(_LIMITS.size)) if method >= Method.EVEN else ()
        found = cls(bound, step, method, *limits)
        is_sound = 0 < bound < math.inf and 0 < step < math.inf and found.lowest <= found.highest
        if not is_sound or method > max(Method) or not all(map(math.isfinite, limits)):
            raise CorruptDataError("a chunk of the bounded codec is malformed, or needs a newer tensorzip")
        return found

    def pack(self) -> bytes:
        return _START.pack(*self[:3]) + _LIMITS.pack(*self[3:])

    def fitted_to(self, wide: Array) -> "Lattice":
        """A logarithmic lattice counts from the smallest magnitude, so that indices stay small where signs change."""
        if self.method != Method.LOGARITHMIC:
            return self
        return self._replace(origin=quantizers.find_origin(wide, self.step, max(-self.lowest, self.highest)))

    def quantize(self, wide: Array, predicted: Array | None = None) -> tuple[Array, tuple[int, int]]:
        """The nearest point to each float32 or float64; and but for the wavelet, the least and greatest of those."""
        indices, limits = memory.array(wide.shape, index_type(wide.dtype)), (self.lowest, self.highest)
        if self.method == Method.LOGARITHMIC:
            return indices, quantizers.quantize_logarithms(wide, self.step, self.origin, *limits, indices)
        if self.method == Method.WAVELET:
            quantizers.quantize_corrections(wide, predicted, self.step, self.origin, *limits, indices)
            return indices, (0, 0)
        return indices, quantizers.quantize(wide, self.step, *limits, indices)

    def restore(self, indices: Array, out: Array, predicted: Array | None = None) -> Array:
        wide = out if out.itemsize > 2 else memory.array(out.shape, np.dtype(np.float32))
        limits = self.lowest, self.highest
        if self.method == Method.LOGARITHMIC:
            quantizers.restore_logarithms(indices, self.step, self.origin, *limits, wide)
        elif self.method == Method.WAVELET:
            quantizers.restore_corrections(indices, predicted, self.step, self.origin, *limits, wide)
        elif self.method == Method.UNCLIPPED_WAVELET and predicted is not None:
            wide[...] = indices * self.step + predicted.reshape(indices.shape)
        else:
            quantizers.restore(indices, self.step, *limits, wide)
        if wide is not out:
            floats.narrow(wide, out)
        return out


def index_type(dtype: DType) -> DType:
    return np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)


def allowed_error(bound: Bound, of: Precision) -> float:
    """A little less than the bound, so that it holds for a difference that is taken in the values' own type too."""
    if bound.is_pointwise:
        return min(bound.error, 1) * (1 - 2.0 ** (2 - of.bits))
    return of.rounded_down(min(bound.error, of.largest / 4))

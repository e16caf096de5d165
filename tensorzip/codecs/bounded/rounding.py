"""Rounding a chunk. Whatever a lattice proposes is decoded and judged, and each value that it misses stays exact."""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.bounded import floats, markers, quantizers
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.codecs.bounded.lattice import Lattice, Method, allowed_error
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array

# Keeping a marker exact costs little, so a narrow gap is enough; and a narrower one where a later writing may widen
# the chunk's range.
_GAP, _GAP_IF_REWRITTEN = 1 / 10, 1 / 64


class Rounded(NamedTuple):
    lattice: Lattice
    indices: Array
    is_exact: Array | None  # The exceptions, if there are any.
    restored: Array  # What decoding gives.
    span: tuple[int, int] = (0, 0)  # No index of a plain lattice lies outside it.


class Rounder:
    def __init__(self, values: Array, bound: Bound, of: floats.Precision) -> None:
        self._values, self._bound, self._wide = values, bound, floats.widened(values)
        extremes = markers.extremes([self._wide], _GAP_IF_REWRITTEN if bound.is_rewritten else _GAP, bound.fill_value)
        self._lattice = None if extremes.is_few else Lattice.within(bound, of, extremes)
        self._allowed, self._largest = allowed_error(bound, of), of.largest

    def to_lattice(self) -> Rounded | None:
        """None if no value can be rounded."""
        if self._lattice is None:
            return None
        lattice = self._lattice.fitted_to(self._wide)
        indices, span = lattice.quantize(self._wide)
        is_unsteady = self._would_drift(lattice) if self._bound.is_rewritten else None
        rounded = self._judged(lattice, indices, None, self._allowed, is_unsteady)._replace(span=span)
        if rounded.is_exact is not None:
            if rounded.is_exact.all():
                return None
            quantizers.hold_over_misses(indices, rounded.is_exact)
        return rounded

    def around(self, predicted: Array, lattice: Lattice) -> Rounded:
        """Corrections to a prediction of float32 or float64."""
        indices, _ = lattice.quantize(self._wide, predicted)
        # Beside a prediction, the difference that is judged may itself be rounded.
        allowed = float(np.nextafter(self._wide.dtype.type(self._allowed), 0))
        return self._judged(lattice, indices, predicted, allowed, None)

    def _would_drift(self, lattice: Lattice) -> Array:
        """A later writing has other extremes, so the unclipped point must also be near enough, and must stay put."""
        free = lattice._replace(lowest=-self._largest, highest=self._largest)

        def rounded(wide: Array) -> Array:
            own = free.fitted_to(wide)
            return floats.widened(own.restore(own.quantize(wide)[0], memory.array(wide.shape, self._values.dtype)))

        once = rounded(self._wide)
        is_missed, _ = self._misses(once, free, self._allowed, math.nan)
        is_missed |= rounded(once) != once
        return is_missed

    def _judged(
        self, lattice: Lattice, indices: Array, predicted: Array | None, allowed: float, is_unsteady: Array | None
    ) -> Rounded:
        restored = lattice.restore(indices, memory.array(indices.shape, self._values.dtype), predicted)
        is_exact, count = self._misses(floats.widened(restored), lattice, allowed, self._bound.fill_value)
        if is_unsteady is not None:
            count = int(np.count_nonzero(np.logical_or(is_exact, is_unsteady, out=is_exact)))
        if count:
            np.copyto(dtypes.opaque(restored), dtypes.opaque(self._values), where=is_exact)
        return Rounded(lattice, indices, is_exact if count else None, restored)

    def _misses(self, restored: Array, lattice: Lattice, allowed: float, fill_value: float) -> tuple[Array, int]:
        error, share = (0, allowed) if lattice.method == Method.LOGARITHMIC else (allowed, 0)
        terms = np.array([lattice.lowest, lattice.highest, fill_value, error, share], restored.dtype)
        is_missed = memory.array(restored.shape, np.dtype(bool))
        return is_missed, quantizers.find_misses(self._wide, restored, terms, is_missed)

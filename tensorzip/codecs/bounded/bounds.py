"""What an error bound is, which tensors it applies to, and the lattice that keeps it."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.lazy import Source

_ELEMENTS_AT_ONCE = 1 << 18
_STEP_BITS = 7  # So few that a multiple of the step is nearly always a float32, and rounding cannot break the bound.


class Bound(NamedTuple):
    error: float
    is_rewritten: bool = False  # The values may be decoded and encoded again, which only a plain lattice can bear.
    fill_value: float = math.nan  # Kept exactly.


class Precision(NamedTuple):
    bits: int  # Of the significand.
    lowest_exponent: int  # Of the smallest subnormal number.
    largest: float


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


def check(name: str, bound: Any) -> float:
    if isinstance(bound, bool | np.bool_ | str | bytes | complex) or np.ndim(bound) or not hasattr(bound, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(bound).__name__}")
    if not 0 < (bound if isinstance(bound, int) else float(bound)) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number above zero, not {bound}; leave it out to lose nothing")
    return float(bound)


def check_one_kind(abs_error: Any, rel_error: Any) -> None:
    if abs_error is not None and rel_error is not None:
        raise ValueError("abs_error and rel_error cannot both be given, since it would be unclear which one holds")


def for_tensor(source: Source, abs_error: Any, rel_error: Any) -> Bound | None:
    check_one_kind(abs_error, rel_error)
    if rel_error is None:
        return None if abs_error is None else Bound(check("abs_error", abs_error))
    share = check("rel_error", rel_error)
    return Bound(_share_of_range(source, share) if precision(source.dtype) and all(source.shape) else 0.0)


def _share_of_range(source: Source, share: float) -> float:
    lowest, highest = math.inf, -math.inf
    for region in grid.regions(source.shape, grid.fit(source.shape, _ELEMENTS_AT_ONCE)):
        values = widened(dtypes.little_endian(source[region]))
        values = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
        lowest, highest = float(values.min(initial=lowest)), float(values.max(initial=highest))
    if highest <= lowest:
        return 0.0
    bound = share * (highest - lowest) if highest - lowest < math.inf else share * highest - share * lowest
    return min(bound, _PRECISIONS[8, 11].largest)


def lattice(bound: float, of: Precision) -> tuple[float, float]:
    """The bound rounded down into the type, so that it holds for a difference taken in that type too; and the step.

    The step depends on nothing else, so that values which have been rounded once are never moved again.
    """
    bound = _rounded_down(min(bound, of.largest / 4), of.bits, of.lowest_exponent)
    # A multiple of a power of two is either a 16-bit float, or nearer to none than the value that it came from.
    return bound, _rounded_down(2 * bound, _STEP_BITS if of.bits > 16 else 1, of.lowest_exponent)


def _rounded_down(number: float, bits: int, lowest_exponent: int) -> float:
    unit = math.ldexp(1, max(math.frexp(number)[1] - bits, lowest_exponent))
    return math.floor(number / unit) * unit


def widened(values: Array) -> Array:
    """As float32 or float64."""
    if values.itemsize > 2:
        return values
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def narrow(values: Array, out: Array) -> None:
    """From float32 to a 16-bit type that holds the values exactly."""
    if out.dtype.kind == "f":
        out[...] = values
    else:
        np.right_shift(values.view(np.uint32), 16, out=out.view(np.uint16), casting="unsafe")

"""Floats that stand for integers: as in ALP (Afroozeh, Kuffó and Boncz, 2023), Pcodec's multipliers and GRIB's packing.

A float is offset + k·scale, or k / scale for decimals, rounded at each operation; an error is added to its bits.
"""

import numpy as np

from tensorzip.kernels.language import (
    Constant,
    Pointer,
    cast,
    convert,
    inline,
    itemsize,
    kernel,
    load,
    reinterpret,
    store,
)

_LANES = 8
_MAX_DIVISOR = 6


@kernel
def find_scale(distances: Pointer, tolerance: float) -> float:
    """A number that all are multiples of, or 0. The first is the shortest, and each refines it for longer ones."""
    for divisor in range(1, _MAX_DIVISOR + 1):
        scale, longest = distances[0] / divisor, float(divisor)
        for i in range(len(distances)):
            if not scale > 4 * tolerance:
                break
            multiple = np.rint(distances[i] / scale)
            if abs(distances[i] - multiple * scale) > min(tolerance * (1 + multiple / longest), 0.3 * scale):
                scale = 0.0
            elif multiple > longest:
                scale, longest = distances[i] / multiple, multiple
        if scale > 4 * tolerance:
            return scale
    return 0.0


@inline
def _rebuild(
    integers: Pointer, divides: bool, offset: float, scale: float, errors: Pointer, floats: Pointer, lanes: Constant
) -> None:
    numbers = convert(load(integers, lanes), np.float64)
    numbers = numbers / scale if divides else numbers * scale + offset
    store(cast(floats, errors), reinterpret(convert(numbers, floats), errors) + load(errors, lanes))


@kernel
def rebuild(integers: Pointer, divides: bool, span: int, lines: Pointer, errors: Pointer, floats: Pointer) -> None:
    """`lines` has an offset and a scale for each span. `floats` may be the memory of `integers` or of `errors`."""
    for start in range(0, len(floats), span):
        offset, scale, end = lines[start // span * 2], lines[start // span * 2 + 1], min(start + span, len(floats))
        whole = start + (end - start) // _LANES * _LANES
        for i in range(start, whole, _LANES):
            _rebuild(integers + i, divides, offset, scale, errors + i, floats + i, _LANES)
        for i in range(whole, end):
            _rebuild(integers + i, divides, offset, scale, errors + i, floats + i, 1)


@kernel
def nearest(floats: Pointer, divides: bool, span: int, lines: Pointer, integers: Pointer) -> None:
    """The integer for each float, or 0 if it has none in range."""
    limit = 2.0 ** (8 * itemsize(floats) - 2)
    for start in range(0, len(floats), span):
        offset, scale = lines[start // span * 2], lines[start // span * 2 + 1]
        factor, source, target = (
            scale if divides else 1 / scale,
            floats[start : min(start + span, len(floats))],
            integers + start,
        )
        for i in range(len(source)):
            number = np.rint((source[i] - offset) * factor)
            target[i] = int(number if abs(number) < limit else 0.0)

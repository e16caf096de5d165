"""Floats that were integers once, as in ALP (Afroozeh, Kuffó and Boncz, 2023), Pcodec's multipliers and GRIB's packing.

A float is offset + k·scale, or k / scale for decimals, rounded at each operation; an error is added to its bits.
"""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_header, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Constant, Pointer, cast, convert, itemsize, load, reinterpret, store

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
MAX_DECIMAL_PLACES = 9
_SAMPLES, _MIN_DISTINCT = 256, 24
_MIN_PLANE = 2048  # Words. A smaller plane does not repay the look for a line of its own.
_MAX_DIVISOR = 1 << 20
_HUGE = 1e300  # Below this, no line can give a NaN, whose bits differ between machines.
_LANES = 8
_MOST_STEPS_IN_A_GAP = 6


class Lattice(NamedTuple):
    span: int
    lines: Array  # An offset and a scale for each span of floats.
    places: int | None = None  # For decimals, whose scale is a divisor.

    @classmethod
    def decimal(cls, size: int, places: int) -> "Lattice":
        return cls(size, np.array([0.0, 10.0**places]), places)


def find_decimal(floats: Array) -> Lattice | None:
    places = sampling.decimal_places(floats, MAX_DECIMAL_PLACES)
    return Lattice.decimal(floats.size, places) if places >= 0 else None


def find(floats: Array) -> Lattice | None:
    """One line for all, or else one for each plane, as GRIB has."""
    if line := _find_line(floats.ravel()):
        return Lattice(floats.size, np.array(line))
    area = math.prod(floats.shape[-2:])
    if not _MIN_PLANE <= area < floats.size:
        return None
    planes = floats.reshape(-1, area)
    if not (line := _find_line(planes[len(planes) // 2])):
        return None
    return Lattice(area, np.array([_find_line(plane) or line for plane in planes]))


def _find_line(floats: Array) -> tuple[float, float] | None:
    middle = floats[len(floats) // 2 :][:_SAMPLES]  # Neighbours are often one step apart.
    levels = np.concatenate([middle, sampling.sample(floats, 2 * _SAMPLES)], dtype=np.float64)
    levels = np.sort(levels[abs(levels) < _HUGE])
    gaps = np.sort(levels[1:] - levels[:-1])
    gaps = gaps[gaps.searchsorted(0, "right") :]
    if len(gaps) < _MIN_DISTINCT:
        return None
    largest = float(max(-levels[0], levels[-1]))
    tolerance = largest * 2.0 ** (-22 if floats.itemsize == 4 else -51)
    scale = find_scale(np.concatenate([gaps, levels - levels[0]]), tolerance)
    if not scale:
        return _binary_line(levels, largest)
    lowest, highest = float(np.fmin.reduce(floats)), float(np.fmax.reduce(floats))
    if not (-_HUGE < lowest < highest < _HUGE and 1 <= (highest - lowest) / scale < 2.0 ** (8 * floats.itemsize - 3)):
        return None
    steps = round((highest - lowest) / scale)
    scale = (highest - lowest) / steps
    if abs((power := 2.0 ** round(math.log2(scale))) - scale) * steps <= tolerance:
        scale = power
    lines, farthest = [(lowest, scale)], max(-lowest, highest)
    if farthest < scale * 2.0 ** (8 * floats.itemsize - 3) and farthest > scale / 2:
        lines.insert(0, (0.0, scale if scale == power else farthest / round(farthest / scale)))
        if 1 < (divisor := 1 / lines[0][1]) < _MAX_DIVISOR and abs(divisor - round(divisor)) < divisor * 2.0**-21:
            # Samples are normalised by a division, or by a product with the reciprocal in their own type.
            lines += [(0.0, 1 / round(divisor)), (0.0, float(floats.dtype.type(1 / round(divisor))))] * (scale != power)
    # The scale is a rounded quotient, so it may be one off in its last place.
    lines += [(offset, math.nextafter(scale, to)) for offset, scale in lines for to in (0, math.inf) if scale != power]
    return min(lines, key=lambda line: _misses(levels[::8], line[0], line[1], floats.dtype))


def _misses(levels: Array, offset: float, scale: float, dtype: DType) -> float:
    return float(abs((np.rint((levels - offset) / scale) * scale + offset).astype(dtype) - levels).sum())


def _binary_line(levels: Array, largest: float) -> tuple[float, float] | None:
    """Fixed-point numbers of up to 24 bits, such as studio sound, whose steps are too fine to tell from rounding."""
    scale = math.ldexp(1, math.frexp(largest)[1] - 24)
    if not (scale > 0 and levels[0] < 0 < levels[-1]):
        return None
    multiples = levels / scale
    # Narrower floats that were widened are multiples too, but coarse ones wherever they are large.
    is_fine = (multiples[abs(multiples) > 1 << 20] % 256).any()
    return (0.0, scale) if is_fine and (np.rint(multiples) == multiples).all() else None


def encode(floats: Array, lattice: Lattice, encode_integers: Encode, encode_errors: Encode) -> Node:
    """Whole numbers, and the few last places by which the floats that they give miss."""
    signed, divides = np.dtype(f"i{floats.itemsize}"), lattice.places is not None
    integers, errors = memory.array(floats.shape, signed), memory.array(floats.shape, signed)
    nearest(floats, divides, lattice.span, lattice.lines, integers)
    rebuild(integers, divides, lattice.span, lattice.lines, errors.ravel()[:0], errors)
    np.subtract(floats.view(signed), errors, out=errors)
    children = encode_integers(integers), encode_errors(errors)
    if lattice.places is None:
        return Node(SCALED, wire.varints(lattice.span) + lattice.lines.tobytes(), *children)
    return Node(DECIMAL, wire.varints(lattice.places), *children)


def decode_decimal(parameters: Bytes, out: Array, fill: Fill) -> None:
    [places] = read_numbers(parameters, 1)
    require(places <= MAX_DECIMAL_PLACES and out.itemsize >= 4)
    _decode(Lattice.decimal(out.size, places), out, fill)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (span,), rest = read_header(parameters, 1)
    require(0 < span <= out.size and len(rest) == 16 * -(-out.size // span) and out.itemsize >= 4)
    require(np.isfinite(lines := np.frombuffer(rest, np.float64)).all())
    _decode(Lattice(span, lines), out, fill)


def _decode(lattice: Lattice, out: Array, fill: Fill) -> None:
    fill(out)
    has_errors = fill(errors := memory.array(out.shape, out.dtype), may_skip_zeros=True)
    rebuild(out, lattice.places is not None, lattice.span, lattice.lines, errors if has_errors else errors[:0], out)


DECIMAL = Step(29, "decimal", decode_decimal, children=2, uses_floats=True)
SCALED = Step(35, "scaled", decode, children=2, uses_floats=True)


@kernel(distances="f64")
def find_scale(distances: Pointer, tolerance: float) -> float:
    """A number that all are multiples of, or 0. The first is the shortest, and each refines it for longer ones."""
    for divisor in range(1, _MOST_STEPS_IN_A_GAP + 1):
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
    words = reinterpret(convert(numbers, floats), errors)
    store(cast(floats, errors), words + load(errors, lanes) if len(errors) > 0 else words)


@kernel(integers="i32 i64", lines="f64", errors="u32 u64", floats="f32 f64")
def rebuild(integers: Pointer, divides: bool, span: int, lines: Pointer, errors: Pointer, floats: Pointer) -> None:
    """`lines` has an offset and a scale for each span. `errors` may be empty, and `floats` the memory of `integers`."""
    for start in range(0, len(floats), span):
        offset, scale, end = lines[start // span * 2], lines[start // span * 2 + 1], min(start + span, len(floats))
        whole = start + (end - start) // _LANES * _LANES
        for i in range(start, whole, _LANES):
            _rebuild(integers + i, divides, offset, scale, errors + i, floats + i, _LANES)
        for i in range(whole, end):
            _rebuild(integers + i, divides, offset, scale, errors + i, floats + i, 1)


@kernel(floats="f32 f64", lines="f64", integers="i32 i64")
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

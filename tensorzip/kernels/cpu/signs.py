"""Zigzag encoding, as in Protocol Buffers, and floats as integers in IEEE 754's total order. Each is one-to-one."""

from tensorzip.kernels.language import Pointer, Vector, inline, itemsize, kernel, load, shift_right, store

_LANES = 32


@inline
def zigzag(number: int, bits: int) -> int:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..., where the number is its low `bits` bits."""
    return ((number << 1) ^ -((number >> (bits - 1)) & 1)) & shift_right(-1, -bits)


@inline
def unzigzag(number: int) -> int:
    return shift_right(number, 1) ^ -(number & 1)


@inline
def ordered(word: int, bits: int) -> int:
    """Between a float's sign and magnitude and two's complement, either way. -0.0 is the lowest integer."""
    sign = 1 << (bits - 1)
    return -word | sign if word & sign else word


@inline
def zigzag_lanes(words: Vector, bits: int) -> Vector:
    return (words << 1) ^ (0 - (words >> (bits - 1)))


@inline
def unzigzag_lanes(words: Vector) -> Vector:
    return (words >> 1) ^ (0 - (words & 1))


@kernel
def to_zigzag(words: Pointer, centre: int, out: Pointer) -> None:
    whole, bits = len(words) // _LANES * _LANES, 8 * itemsize(words)
    for i in range(0, whole, _LANES):
        store(out + i, zigzag_lanes(load(words + i, _LANES) - centre, bits))
    for i in range(whole, len(words)):
        out[i] = zigzag(words[i] - centre, bits)


@kernel
def from_zigzag(words: Pointer, centre: int) -> None:
    whole = len(words) // _LANES * _LANES
    for i in range(0, whole, _LANES):
        store(words + i, unzigzag_lanes(load(words + i, _LANES)) + centre)
    for i in range(whole, len(words)):
        words[i] = unzigzag(words[i]) + centre


@kernel
def order(words: Pointer) -> None:
    whole, bits = len(words) // _LANES * _LANES, 8 * itemsize(words)
    for i in range(0, whole, _LANES):
        vector = load(words + i, _LANES)
        signs = vector >> (bits - 1)  # Arithmetic, since a mask of this many lanes is slow to widen.
        store(words + i, ((vector ^ (0 - signs)) + signs) | (signs << (bits - 1)))
    for i in range(whole, len(words)):
        words[i] = ordered(words[i], bits)

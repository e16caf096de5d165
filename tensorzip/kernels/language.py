"""What CPU kernels are written in. The functions here are declarations: `compiler/` has each under the same name.

A `Pointer` is as in C: `p[i]`, `p + n`, `p[:n]` and `len(p)`, the elements left up to the buffer's end. Unlike Numba's
arrays it needs no alignment and does not wrap negative indices, and every integer is read as an int64, so arithmetic
never turns into floating point. With TENSORZIP_CHECKED=1, an access outside the buffer raises IndexError.

A `Vector` is portable SIMD: one source serves AVX2, NEON and machines with neither. Operators work lane by lane and
wrap in their own type. A plain number on either side stands for that number in every lane. Comparisons give masks.

Nothing can be allocated. Wherever a `dtype` is asked for, a pointer may stand for the type of its elements.
"""

from typing import Annotated, Any, TypeAlias

Pointer: TypeAlias = Any
Vector: TypeAlias = Any
# A number that is known when compiling. An `inline` or `routine` function is compiled anew for each value.
Constant = Annotated[int, "known when compiling"]


# Pointers


def cast(pointer: Pointer, dtype: Any) -> Pointer:
    """The same memory as elements of another type."""


def at_address(address: int, count: int, dtype: Any) -> Pointer:
    """Memory that is not a Python buffer, such as a torch tensor's. The caller keeps it alive."""


def itemsize(pointer: Pointer) -> Constant:
    """The bytes in one element."""


def stack(count: Constant, dtype: Any) -> Pointer:
    """Uninitialised elements that last until the function returns."""


def constants(array: Any) -> Pointer:
    """A pointer to a module's array, to read from."""


def copy(source: Pointer, target: Pointer, count: int) -> None:
    """Copy `count` elements of the source's type. The ranges may overlap."""


def fill(target: Pointer, byte: int) -> None:
    """Set every byte up to the buffer's end."""


def prefetch(pointer: Pointer) -> None:
    """Start to fetch a cache line. Any address will do, as nothing is read."""


# The 64 bits of an integer


def shift_left(value: int, count: int) -> int:
    """`value << (count & 63)`, which is one instruction."""


def shift_right(value: int, count: int) -> int:
    """`value >> (count & 63)`, filling with zeros."""


def bit_length(value: int) -> int:
    """The position above the highest set bit: 0 to 64."""


def trailing_zeros(value: int) -> int:
    """The position of the lowest set bit, or 64."""


def count_ones(value: int) -> int:
    """The population count."""


def swap_bytes(value: int) -> int:
    """The eight bytes in the other order."""


def multiply_high(left: int, right: int) -> int:
    """The upper 64 bits of the unsigned product."""


def pick(condition: Any, if_true: int, if_false: int) -> int:
    """A conditional move, for conditions that the processor cannot predict."""


# Vectors, lane by lane


def load(pointer: Pointer, lanes: Constant) -> Vector:
    """The next `lanes` elements."""


def load_once(pointer: Pointer, lanes: Constant) -> Vector:
    """As `load`, from memory that another thread may be changing: the compiler does not read it a second time."""


def store(pointer: Pointer, vector: Vector) -> None:
    """Write the lanes, converted to the pointer's type."""


def splat(value: Any, dtype: Any, lanes: Constant) -> Vector:
    """One number in every lane."""


def convert(vector: Vector, dtype: Any) -> Vector:
    """Each lane as another type, as a C cast does it."""


def reinterpret(vector: Vector, dtype: Any) -> Vector:
    """The same bits, cut into lanes of another type."""


def minimum(left: Vector, right: Vector) -> Vector:
    """The smaller of each pair of lanes."""


def maximum(left: Vector, right: Vector) -> Vector:
    """The larger of each pair of lanes."""


def where(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """As `numpy.where`."""


def mask_to_bits(mask: Vector) -> int:
    """Bit i is lane i."""


def bits_to_mask(bits: int, lanes: Constant) -> Vector:
    """Lane i is bit i."""


def multiply_high_16(first: Vector, second: Vector) -> Vector:
    """The upper halves of the products of 16-bit lanes."""


def add_saturating(first: Vector, second: Vector) -> Vector:
    """Sums that stop at the ends of the lanes' range."""


def subtract_saturating(first: Vector, second: Vector) -> Vector:
    """Differences that stop at the ends of the lanes' range."""


def multiply_add(first: Vector, second: Vector, addend: Vector) -> Vector:
    """`first * second + addend` for floats. It is fused where the processor can, so it is not for stored data."""


def multiply_pairs(first: Vector, second: Vector) -> Vector:
    """Each int32 lane as two int16: the sum of their two products. One instruction on x86."""


def multiply_carryless(first: Vector, second: Vector) -> Vector:
    """For every 128 bits, the carry-less product of the low halves plus that of the high halves. x86 only."""


# Vectors, across their lanes


def reduce_or(vector: Vector) -> int:
    """The bits that any lane has."""


def reduce_add(vector: Vector) -> int:
    """The sum of the lanes, wrapping in their type."""


def reduce_min(vector: Vector) -> Any:
    """The smallest lane."""


def reduce_max(vector: Vector) -> Any:
    """The largest lane."""


def interleave(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Two vectors of lanes taken from each in turn: of the low half of every 16 bytes, and of the high half.

    It keeps within 16 bytes because that is what processors do in one instruction.
    """


def weave(vectors: tuple[Vector, ...]) -> Vector:
    """One vector of lanes taken in turn from each of two to four."""


def halves(vector: Vector) -> tuple[Vector, Vector]:
    """The first half of the lanes, and the second."""


def every(vector: Vector, step: Constant, start: Constant) -> Vector:
    """`vector[start::step]`."""


def running_sum(vector: Vector, previous: Vector, stride: Constant) -> Vector:
    """Lane i plus every `stride`-th lane before it, carrying on from `previous`, the sums of the vector before."""


def shift_in(vector: Vector, first: Any) -> Vector:
    """Every lane moved up by one, with a new first lane."""


def gather(pointer: Pointer, indices: Vector) -> Vector:
    """`pointer[index]` for each lane."""


def shuffle_bytes(table: Vector, indices: Vector) -> Vector:
    """Within every 16 bytes, `table[index]` for an index under 16, and 0 for one from 128 up."""


def join(first: Vector, second: Vector) -> Vector:
    """The inverse of `halves`."""


def lanes_in_16_bytes(pointer: Pointer) -> Constant:
    """How many of its elements those hold."""


def transpose_square(source: Pointer, source_step: int, target: Pointer, target_step: int) -> None:
    """Copy a square whose rows are 16 bytes long and a step of elements apart, with rows and columns exchanged."""


def transpose_squares(tile: Pointer) -> None:
    """Transpose in place two such squares that lie side by side, in rows of 32 bytes."""


# Teams of threads


def run_team(launcher: int, threads: int, function: Any, arguments: tuple[Any, ...]) -> None:
    """Call a routine on each of up to `threads` threads, and wait. `launcher` is the address of `GOMP_parallel`."""


def take_ticket(counter: Pointer) -> int:
    """Add one to an int64 atomically, and return what it was."""

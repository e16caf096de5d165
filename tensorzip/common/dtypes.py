"""Element types: their stored names, and the unsigned words that kernels see them as."""

import functools
import json
import math
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorzip.common import limits
from tensorzip.errors import CorruptDataError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

MAX_RECORD_BYTES = 1 << 20  # Of a record's description.
UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_PLAIN_NAME = re.compile(r"[<>|][biufcSUV]\d+|[<>][mM]8(\[\w+\])?", re.ASCII)


# Importing ml_dtypes takes longer than importing Numba, and moving bytes between files does not need it. So these
# names are read as stand-ins, records of the right size, until `resolve` is asked for the real type.
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_STAND_INS: dict[str, DType] = {
    name: np.dtype([(f"\0{name}", f"u{size}")])
    for name, size in [("bfloat16", 2), *((f"float8_{f}", 1) for f in _FLOAT8)]
}
_STAND_IN_NAMES = {dtype: name for name, dtype in _STAND_INS.items()}
PICKLED: DType = np.dtype([("\0object", "u1")])  # Stands for Python objects in a file, which are listed but never read.

# NumPy has no type of less than a byte. Floats that share bytes are a record, whose one field is named for the type
# and for the shape of the block of values that it holds, as torch names `float4_e2m1fn_x2`.
PACKED_BITS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
_PACKED_NAME = re.compile(rf"({'|'.join(PACKED_BITS)})_((?:x\d{{1,10}})+)", re.ASCII)


def resolve(dtype: DType) -> DType:
    """The real type, if this is a stand-in."""
    return _extended()[_STAND_IN_NAMES[dtype]] if dtype in _STAND_IN_NAMES else dtype


def stand_in(name: str) -> DType | None:
    return _STAND_INS.get(name)


def display_name(dtype: DType) -> str:
    if dtype.names and packing(dtype):
        return dtype.names[0]
    return "object" if dtype == PICKLED else _STAND_IN_NAMES.get(dtype) or str(dtype)


def packed(element: str, block: tuple[int, ...]) -> DType:
    """The record for a block of floats of under 8 bits, which must fill whole bytes."""
    size = limits.check(math.prod(block) * PACKED_BITS[element] // 8, 2**31 - 1, "bytes in a block of packed floats")
    return np.dtype([(f"{element}_x{'x'.join(map(str, block))}", "u1", () if size == 1 else (size,))])


def packing(dtype: DType) -> tuple[str, tuple[int, ...]] | None:
    """The arguments for which `packed` gives this type, if there are any."""
    if not dtype.names or not (match := _PACKED_NAME.fullmatch(dtype.names[0])):
        return None
    element, block = match[1], tuple(map(int, match[2].split("x")[1:]))
    fits = math.prod(block) * PACKED_BITS[element] == 8 * dtype.itemsize
    return (element, block) if fits and dtype == packed(element, block) else None


def same(first: DType, second: DType) -> bool:
    return to_text(first) == to_text(second)


@functools.cache
def _extended() -> dict[str, DType]:
    """bfloat16, the float8 types and their kin."""
    import ml_dtypes

    found = vars(ml_dtypes).items()
    return {name: np.dtype(kind) for name, kind in found if isinstance(kind, type) and issubclass(kind, np.generic)}


def _is_extended(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def by_name(name: str) -> DType | None:
    """The type that NumPy, ml_dtypes or torch calls `name`, such as "float32" or "bfloat16"."""
    if name == "float4_e2m1fn_x2":
        return packed("float4_e2m1fn", (2,))
    return np.dtype(name) if name in np.sctypeDict else _extended().get(name)


def to_text(dtype: DType) -> str:
    if dtype.names is None:
        return _plain_text(dtype)
    if dtype in _STAND_IN_NAMES:
        return _STAND_IN_NAMES[dtype]
    try:
        text = json.dumps(_describe(dtype), separators=(",", ":"))
    except RecursionError:
        raise limits.too_deep("a dtype") from None
    _parse_record(text)  # What is past a limit could not be read back.
    return text


def _parse_record(text: str) -> Any:
    limits.check(len(text), MAX_RECORD_BYTES, "characters in a dtype")
    limits.check_nesting(description := limits.parse_json(text, "a dtype"), "a dtype")
    return description


@functools.lru_cache(maxsize=256)
def _plain_text(dtype: DType) -> str:
    if _is_extended(dtype):
        return (">" if is_big_endian(dtype) else "") + dtype.type.__name__
    if dtype.isbuiltin == 2 or not _PLAIN_NAME.fullmatch(dtype.str):
        raise TypeError(f"tensor has dtype {dtype}, which cannot be stored; pass a view of it as unsigned integers")
    return dtype.str


def _describe(dtype: DType) -> Any:
    if dtype.subdtype:
        return [_describe(dtype.base), dtype.shape]
    if dtype.names is None or dtype.fields is None:
        return _plain_text(dtype)
    fields = [(name, _describe(dtype[name]), *map(_scalar, dtype.fields[name][1:])) for name in dtype.names]
    return {"fields": fields, "itemsize": dtype.itemsize, "aligned": dtype.isalignedstruct}


def _scalar(title: Any) -> Any:
    """NumPy takes any object as a field's title, but JSON gives back only these, and a list breaks the dtype's hash."""
    if not isinstance(title, str | int | float | None):
        raise TypeError(f"a field's title must be a string or a number, not {type(title).__name__}")
    return title


def from_text(text: str) -> DType:
    """It may be a stand-in."""
    if text in _STAND_INS:
        return _STAND_INS[text]
    try:
        return _build(_parse_record(text)) if text.startswith("{") else _build_plain(text)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise CorruptDataError(f"unknown dtype {text[:80]!r}") from error


@functools.lru_cache(maxsize=256)
def _build_plain(text: str) -> DType:
    if _PLAIN_NAME.fullmatch(text):
        if np.dtype(text).str != text:  # Such as "|f4", whose byte order NumPy would take from the machine.
            raise ValueError(text)
        return np.dtype(text)
    return _extended()[text[1:]].newbyteorder(">") if text.startswith(">") else _extended()[text]


def _build(description: Any) -> DType:
    if isinstance(description, str):
        return _build_plain(description)
    if isinstance(description, list):
        return np.dtype((_build(description[0]), tuple(description[1])))
    fields = description["fields"]
    layout: Any = {
        "names": [field[0] for field in fields],
        "formats": [_build(field[1]) for field in fields],
        "offsets": [field[2] for field in fields],
        "titles": [_scalar(field[3]) if len(field) > 3 else None for field in fields],
        "itemsize": description["itemsize"],
    }
    dtype: DType = np.dtype(layout, align=bool(description["aligned"]))
    return dtype


def is_big_endian(dtype: DType) -> bool:
    return dtype.byteorder == ">"


@functools.lru_cache(maxsize=256)
def word_size(dtype: DType) -> int:
    """The bytes in each of the numbers that an element is made of: 1, 2, 4 or 8."""
    if _is_extended(dtype):  # By name, since stored data must not depend on the kind that ml_dtypes gives them.
        return 2 if "complex32" in dtype.name else math.gcd(dtype.itemsize, 8)
    if dtype.kind in "SU":
        return 1 if dtype.kind == "S" else 4
    return math.gcd(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize, 8)


@functools.lru_cache(maxsize=256)
def exponent_bits(dtype: DType) -> int:
    """The width of the exponent in each word, or 0 unless the words are floats of 16 to 64 bits."""
    if _is_extended(dtype) or dtype in _STAND_IN_NAMES:
        return {"bfloat16": 8, "bcomplex32": 8, "complex32": 5}.get(to_text(dtype).lstrip(">"), 0)
    return {2: 5, 4: 8, 8: 11}[word_size(dtype)] if dtype.char in "efdFD" else 0


def as_bytes(array: Array) -> Array:
    """A flat view of a C-contiguous array."""
    return array.ravel().view(UNSIGNED[1])


def as_words(array: Array) -> Array:
    """A flat view of a C-contiguous array."""
    return array.ravel().view(UNSIGNED[word_size(array.dtype)])


def opaque(array: Array) -> Array:
    """A view that NumPy copies bit for bit; otherwise it skips a record's padding and may tidy up booleans."""
    return array.view(UNSIGNED.get(array.itemsize) or f"V{array.itemsize}") if array.itemsize else array


def contiguous(array: Array) -> Array:
    """The array itself if it is C-contiguous and aligned, or else an exact copy that is."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else opaque(array).copy().view(array.dtype)


def little_endian(array: Array) -> Array:
    """The same values, C-contiguous and in the byte order that kernels compute in."""
    array = contiguous(array)
    if not is_big_endian(array.dtype):
        return array
    return as_words(array).byteswap().view(array.dtype.newbyteorder()).reshape(array.shape)


def width_for(largest: int) -> int:
    return next(width for width in UNSIGNED if largest < 1 << (8 * width))


def wrapped(number: int, words: Array) -> int:
    return number & ((1 << (8 * words.itemsize)) - 1)


def as_int64(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)

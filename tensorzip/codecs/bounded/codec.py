"""A chunk as the nearest points of a lattice, with the values that no point is near enough to stored exactly."""

import math
import struct
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.auto import codec as auto
from tensorzip.codecs.auto import decoding
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.bounded import bounds, subbands
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes, Reader
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

NUMBER = 12
_HEADER = struct.Struct("<ddB")  # The bound, the step and the method.
_LATTICE, _WAVELET = range(2)
_ZEROS = np.empty(0)  # As a prediction.
_MIN_WAVELET_SIZE = 256


class _Rounded(NamedTuple):
    indices: Array
    is_exact: Array | None


class Lossy(NamedTuple):
    data: bytes
    restored: Array  # What decoding it gives.


def encode(values: Array, bound: Bound, search: Search, is_plain_field: bool) -> Lossy | None:
    """None if the type cannot be rounded within this bound, or the values are no plain field after all."""
    precision = bounds.precision(values.dtype)
    if precision is None or values.nbytes > decoding.MAX_CHUNK_BYTES:
        return None
    limit, step = bounds.lattice(bound.error, precision)
    wide = bounds.widened(values)

    def rounded(predicted: Array, limit: float) -> _Rounded:
        indices, is_exact = memory.array(wide.shape, _index_type(wide)), memory.array(wide.shape, np.dtype(bool))
        count = cpu.rounding.quantize(
            wide, predicted, step, limit, precision.largest, bound.fill_value, indices, is_exact
        )
        return _Rounded(indices, is_exact if count else None)

    def joined(method: int, found: _Rounded, predicted: Array, *payload: bytes) -> Lossy:
        _restore(found.indices, predicted, step, restored := memory.array(values.shape, values.dtype))
        if found.is_exact is not None:
            np.copyto(dtypes.opaque(restored), dtypes.opaque(values), where=found.is_exact)
        exceptions = _exceptions(values, found.is_exact, search.quality)
        return Lossy(b"".join([_HEADER.pack(bound.error, step, method), *exceptions, *payload]), restored)

    if not step or ((plain := rounded(_ZEROS, limit)).is_exact is not None and plain.is_exact.all()):
        return None
    tree = search.encode_field(plain.indices) if is_plain_field else search.encode(plain.indices)
    if tree is None:
        return None
    best = joined(_LATTICE, plain, _ZEROS, auto.serialize(tree, plain.indices))
    if search.quality < 2 or bound.is_rewritten or wide is not values or values.size < _MIN_WAVELET_SIZE:
        return best
    smooth = values if plain.is_exact is None else np.where(plain.is_exact, plain.indices * step, values)
    if coded := subbands.encode(smooth, step):
        # Beside a prediction, the kernel's subtraction may itself be rounded.
        corrections = rounded(coded.predicted, math.nextafter(limit, 0))
        if packed := subbands.pack(corrections.indices, has_parents=False):
            rival = joined(_WAVELET, corrections, coded.predicted, coded.data, packed)
            best = rival if len(rival.data) < len(best.data) else best
    return best


def _index_type(wide: Array) -> dtypes.DType:
    return np.dtype(np.int64 if wide.itemsize == 8 else np.int32)


def _exceptions(values: Array, is_exact: Array | None, quality: int) -> list[bytes]:
    if is_exact is None:
        return [wire.varints(0)]
    search, exact = Search(quality), values[is_exact]
    trees = auto.serialize(search.encode_flags(is_exact), is_exact), auto.serialize(search.encode(exact), exact)
    return [piece for tree in trees for piece in (wire.varints(len(tree)), tree)]


def decode(data: Bytes, out: Array) -> None:
    _, step, method = _read_header(data)
    reader = Reader(data, "a chunk of the bounded codec", _HEADER.size)
    mask, exceptions = _read_exceptions(reader)
    _require(bounds.precision(out.dtype) and out.nbytes <= decoding.MAX_CHUNK_BYTES)
    indices, predicted = memory.array(out.shape, _index_type(out)), _ZEROS
    if method == _LATTICE:
        decoding.decode(data[reader.offset :], dtypes.as_words(indices))
    else:
        predicted = subbands.decode(reader, out.shape, step)
        indices[...] = subbands.unpack(reader, out.shape, has_parents=False)
        reader.expect_end()
    _restore(indices, predicted, step, out)
    if mask:
        decoding.decode(mask, flags := memory.buffer(out.size))
        words, is_exact = dtypes.as_words(out), flags != 0
        _require(count := int(np.count_nonzero(is_exact)))
        decoding.decode(exceptions, exact := memory.array((count,), words.dtype))
        words[is_exact] = exact


def _restore(indices: Array, predicted: Array, step: float, out: Array) -> None:
    wide = out if out.itemsize > 2 else memory.array(out.shape, np.dtype(np.float32))
    cpu.rounding.restore(indices, predicted, step, wide)
    if wide is not out:
        bounds.narrow(wide, out)


def _read_header(data: Bytes) -> tuple[float, float, int]:
    _require(len(data) > _HEADER.size)
    bound, step, method = _HEADER.unpack_from(data)
    _require(0 < bound < math.inf and 0 < step < math.inf and method in (_LATTICE, _WAVELET))
    return bound, step, method


def _read_exceptions(reader: Reader) -> tuple[Bytes, Bytes]:
    mask = reader.take(reader.varint())
    return mask, reader.take(reader.varint()) if mask else b""


def _require(condition: object) -> None:
    if not condition:
        raise CorruptDataError("a chunk of the bounded codec is malformed")


def bound_of(data: Bytes) -> float:
    return _read_header(data)[0]


def describe(data: Bytes) -> str:
    if _read_header(data)[2] == _WAVELET:
        return "wavelet"
    _read_exceptions(reader := Reader(data, "a chunk of the bounded codec", _HEADER.size))
    return f"lattice > {decoding.describe(data[reader.offset :])}"

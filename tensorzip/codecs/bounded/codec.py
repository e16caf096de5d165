"""A rounded chunk's bytes: its lattice, the values that are stored exactly, and the indices of all the others."""

from typing import NamedTuple

import numpy as np

from tensorzip.codecs import checksum, steps
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.bounded import floats, lossless_check, subbands
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.codecs.bounded.lattice import Lattice, Method, index_type
from tensorzip.codecs.bounded.rounding import Rounded, Rounder
from tensorzip.codecs.protocol import Chunk, Codec, Description, Settings
from tensorzip.codecs.transforms import as_chunk
from tensorzip.codecs.weights import planes
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes, Reader
from tensorzip.errors import CorruptDataError

NUMBER = 12
_SUBJECT = "a chunk of the bounded codec"
_WAVELETS = (Method.WAVELET, Method.UNCLIPPED_WAVELET)
_MIN_WAVELET_SIZE = 256
_CHECK_BYTES = 5  # What the frame adds for the values' CRC.
_REACHES = (0.25, 0.5)  # In steps.


class Bounded(Codec):
    name = "bounded"
    is_lossy = True

    def __init__(self, bound: Bound | None = None) -> None:
        """Decoding needs no bound."""
        self._bound = bound

    def encode(self, values: Array, settings: Settings) -> Chunk:
        """The smaller of the rounded values and the exact ones."""
        assert self._bound is not None
        search, verdict = Search.at(settings.quality), lossless_check.judge(values, self._bound, settings.quality)
        lossy = _round(values, self._bound, search, verdict.search_indices)
        if lossy is None or verdict.try_lossless:
            exact = as_chunk(search.encode(values), values)
            if lossy is None or len(exact.encoded_data) <= len(lossy.data) + _CHECK_BYTES:
                return exact
        return Chunk(NUMBER, lossy.data, values_crc=checksum.of_values(lossy.restored))

    def decode(self, chunk: Chunk, out: Array) -> None:
        _decode(chunk.encoded_data, out)

    def describe(self, chunk: Chunk) -> Description:
        lattice = Lattice.read(reader := Reader(chunk.encoded_data, _SUBJECT))
        if lattice.method in _WAVELETS:
            return Description("wavelet", ("abs_error", lattice.bound))
        _read_exceptions(reader)
        is_pointwise, tree = lattice.method == Method.LOGARITHMIC, steps.describe(reader.data[reader.offset :])
        name, kind = ("logarithms", "pointwise_error") if is_pointwise else ("lattice", "abs_error")
        return Description(f"{name} > {tree}", (kind, lattice.bound))


BOUNDED = Bounded()


class _Lossy(NamedTuple):
    data: bytes
    restored: Array  # What decoding it gives.


def _round(values: Array, bound: Bound, search: Search, is_searched: bool) -> _Lossy | None:
    """None if the values cannot be rounded within this bound."""
    precision = floats.precision(values.dtype)
    if precision is None or values.nbytes > steps.MAX_CHUNK_BYTES:
        return None
    rounder = Rounder(values, bound, precision)
    if (plain := rounder.to_lattice()) is None:
        return None
    tree = None if is_searched else search.encode_field(plain.indices, *plain.span)
    found = [_joined(plain, search, steps.serialize(tree or search.encode(plain.indices), plain.indices))]
    is_even = plain.lattice.method == Method.EVEN and not bound.is_rewritten
    if search.quality.level == 2 and is_even and values.itemsize > 2 and values.size >= _MIN_WAVELET_SIZE:
        found += _by_wavelet(rounder, plain, values, search)
    return min(found, key=lambda lossy: len(lossy.data))


def _by_wavelet(rounder: Rounder, plain: Rounded, values: Array, search: Search) -> list[_Lossy]:
    step, found = plain.lattice.step, []
    smooth = values if plain.is_exact is None else np.where(plain.is_exact, plain.indices * step, values)
    if coded := subbands.encode(smooth, step):
        for reach in _REACHES:
            rounded = rounder.around(
                coded.predicted, plain.lattice._replace(method=Method.WAVELET, origin=reach * step)
            )
            if packed := subbands.pack(rounded.indices, has_parents=False):
                found.append(_joined(rounded, search, coded.data, packed))
    return found


def _joined(rounded: Rounded, search: Search, *payload: bytes) -> _Lossy:
    exceptions = [wire.varints(0)]
    if (is_exact := rounded.is_exact) is not None:
        exact = rounded.restored[is_exact]
        words = dtypes.as_words(exact)
        tree = planes.PLANES.node(words) if (words == words[0]).all() else search.encode(exact)
        trees = steps.serialize(search.encode_flags(is_exact), is_exact), steps.serialize(tree, exact)
        exceptions = [piece for tree in trees for piece in (wire.varints(len(tree)), tree)]
    return _Lossy(b"".join([rounded.lattice.pack(), *exceptions, *payload]), rounded.restored)


def _decode(data: Bytes, out: Array) -> None:
    lattice = Lattice.read(reader := Reader(data, _SUBJECT))
    mask, exceptions = _read_exceptions(reader)
    _require(floats.precision(out.dtype) and out.nbytes <= steps.MAX_CHUNK_BYTES)
    indices, predicted = memory.array(out.shape, index_type(out.dtype)), None
    if lattice.method in _WAVELETS:
        predicted = subbands.decode(reader, out.shape, lattice.step)
        indices[...] = subbands.unpack(reader, out.shape, has_parents=False)
        reader.expect_end()
    else:
        steps.decode(data[reader.offset :], dtypes.as_words(indices))
    lattice.restore(indices, out, predicted)
    if mask:
        steps.decode(mask, flags := memory.buffer(out.size))
        words, is_exact = dtypes.as_words(out), flags != 0
        _require(count := int(np.count_nonzero(is_exact)))
        steps.decode(exceptions, exact := memory.array((count,), words.dtype))
        words[is_exact] = exact


def _read_exceptions(reader: Reader) -> tuple[Bytes, Bytes]:
    mask = reader.take(reader.varint())
    return mask, reader.take(reader.varint()) if mask else b""


def _require(condition: object) -> None:
    if not condition:
        raise CorruptDataError(f"{_SUBJECT} is malformed")

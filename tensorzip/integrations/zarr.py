"""The Zarr 3 codec. It turns arrays into bytes, so it sees each chunk's shape and dtype."""

import asyncio
import copy
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

try:
    from zarr.abc.codec import ArrayBytesCodec
    from zarr.core.array_spec import ArraySpec
    from zarr.core.buffer import Buffer, NDBuffer
    from zarr.registry import register_codec
except ImportError as error:
    raise ImportError("the Zarr codec needs Zarr 3: pip install 'zarr>=3.1'") from error

from tensorzip import arrays
from tensorzip.codecs.bounded import bounds, floats
from tensorzip.common import arguments, dtypes, float_modes
from tensorzip.errors import CorruptDataError
from tensorzip.integrations import zarr_filters
from tensorzip.tensor import compression, layout
from tensorzip.tensor import frame as frames
from tensorzip.tensor.encoding import Encoder, Options, Purpose

__all__ = ["TensorzipCodec"]

_NAME = "tensorzip"
_FILTERED = "filtered"  # The attribute of a chunk that holds the bits of another dtype than Zarr declared.


class _Description(dict[str, Any]):
    """Zarr pickles a shard's codecs as their metadata. This takes the filters along, and keeps them out of JSON."""

    filters: zarr_filters.Filters = ()


@dataclass(frozen=True)
class TensorzipCodec(ArrayBytesCodec):
    """Pass it as `serializer=`, with `compressors=None`. The arguments are those of `compress`, for one chunk."""

    quality: int = 1
    layout: str | None = None
    abs_error: float | None = field(default=None, kw_only=True)
    pointwise_error: float | None = field(default=None, kw_only=True)
    # It counts for equality, since a shard takes an evolved codec only if that differs.
    _filters: zarr_filters.Filters = field(default=(), init=False, repr=False, hash=False)

    is_fixed_size = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quality", arguments.integer("quality", self.quality, 0, 2))
        object.__setattr__(self, "layout", layout.check_name(self.layout))
        if chosen := self._chosen_bound():
            object.__setattr__(self, *chosen)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        if data.get("name") != _NAME:
            raise ValueError(f"the codec's name must be {_NAME!r}, not {data.get('name')!r}")
        return cls(**data.get("configuration", {}))._behind(getattr(data, "filters", ()))

    def to_dict(self) -> dict[str, Any]:
        keys = "quality", "layout", "abs_error", "pointwise_error"
        data = {
            "name": _NAME,
            "configuration": {key: value for key in keys if (value := getattr(self, key)) is not None},
        }
        if self._filters:
            data = _Description(data)
            data.filters = self._filters
        return data

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        """Refuse an array as it is created, not when its first chunk is written."""
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.hasobject or dtype.kind == "T":
            raise TypeError(f"the {_NAME} codec needs elements of a fixed size, which {dtype} does not have")
        if self.layout is not None:
            layout.check(self.layout, array_spec.shape)
        place = zarr_filters.find_place()
        if place is None or place.filters == self._filters:
            return self
        placed = self._behind(place.filters)
        if not place.is_stored:  # A stored array can always be read. Only writing to it is refused.
            placed._check_bound()
        return placed

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError  # Zarr's way to say that it varies.

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_data, chunk_spec)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_sync, chunk_data, chunk_spec)

    @float_modes.standard
    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        self._check_bound()
        values, dtype, attributes = chunk_data.as_numpy_array(), _stored_dtype(chunk_spec), None
        values = values.reshape(chunk_spec.shape)  # A filter may have flattened it.
        _check_shard(values.dtype, dtype, zarr_filters.output(self._filters, dtype))
        if values.dtype.kind in "biuf" and not np.can_cast(values.dtype, dtype, "equiv"):
            # A filter changed the dtype and did not tell Zarr. BitRound's integers are the bits of floats.
            values = dtypes.little_endian(values)
            attributes = {_FILTERED: values.dtype.str}
            values = values.view(dtype) if values.itemsize == dtype.itemsize else values
        else:  # Zarr 3 stores no byte order with the dtype, and may hand over the caller's array as it came.
            values = values.astype(dtype, copy=False)
        fitting, bound = self.layout if len(self.layout or "") == values.ndim else None, None
        if (error := self.abs_error or self.pointwise_error) and not attributes and floats.precision(dtype):
            is_pointwise = self.pointwise_error is not None
            bound = bounds.Bound(error, is_pointwise, is_rewritten=True, fill_value=float(chunk_spec.fill_value))
        options = Options(self.quality, layout=fitting, bound=bound, purpose=Purpose.NESTING)
        encoder = Encoder(values, options, attributes)
        return chunk_spec.prototype.buffer.from_bytes(encoder.to_bytes(values))

    @float_modes.standard
    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        dtype, shape, data = _stored_dtype(chunk_spec), chunk_spec.shape, chunk_data.as_numpy_array()
        values = compression.decompress(data, max_bytes=math.prod(shape) * max(dtype.itemsize, 8))
        wanted, step, is_sharded = zarr_filters.output(self._filters, chunk_spec.dtype.to_native_dtype())
        is_filtered = _FILTERED in frames.read_header(arrays.byte_view(data)).attributes
        fits = np.can_cast(values.dtype, dtype, "equiv") or (is_filtered and values.dtype.kind in "biuf")
        if values.shape not in (shape, (math.prod(shape),)) or not fits:
            raise CorruptDataError(f"a chunk is {values.dtype} {values.shape}, but the array's are {dtype} {shape}")
        if is_filtered and values.itemsize == wanted.itemsize:
            values = values.view(wanted.newbyteorder("<"))
        elif is_filtered and not self._filters:  # Outside an array's metadata, only the chunk knows.
            wanted = values.dtype
        elif not is_filtered and not np.can_cast(values.dtype, wanted, "equiv"):
            _check_reversible(values, wanted, step)
        values = values.astype(wanted, copy=False)
        if is_sharded and values.itemsize == dtype.itemsize and values.dtype.kind != dtype.kind:
            values = values.view(chunk_spec.dtype.to_native_dtype())  # The shard would cast it, and lose the bits.
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values.reshape(shape))

    def _behind(self, filters: zarr_filters.Filters) -> Self:
        """A copy, since one codec may be given to many arrays."""
        placed = copy.copy(self)
        object.__setattr__(placed, "_filters", filters)
        return placed

    def _chosen_bound(self) -> tuple[str, float] | None:
        return bounds.chosen(abs_error=self.abs_error, pointwise_error=self.pointwise_error)

    def _check_bound(self) -> None:
        if (changing := zarr_filters.changing_values(self._filters)) and (chosen := self._chosen_bound()):
            raise ValueError(
                f"{chosen[0]} cannot be kept behind the filter {changing[0]['name']!r}, which may change the values; "
                "leave out the filter or the bound"
            )


def _stored_dtype(chunk_spec: ArraySpec) -> dtypes.DType:
    dtype: dtypes.DType = chunk_spec.dtype.to_native_dtype()
    return dtype.newbyteorder() if dtypes.is_big_endian(dtype) else dtype


def _check_shard(given: dtypes.DType, declared: dtypes.DType, output: zarr_filters.Output) -> None:
    """A shard must have handed on the filter's own bits, and be able to hand them back."""
    is_whole = np.can_cast(given, output.dtype, "equiv") and given.itemsize == declared.itemsize
    if output.is_sharded and not is_whole:
        raise ValueError(
            f"a filter in front of the shard gives {output.dtype}, which Zarr's shard casts to {declared}; "
            "put the filter inside the shard, as `shards=` does"
        )


def _check_reversible(values: dtypes.Array, wanted: dtypes.DType, step: int) -> None:
    """Without the attribute, a chunk holds the filter's output cast to the array's dtype, which may have rounded it."""
    if values.dtype.kind == "f":
        is_whole = wanted.kind == "f" or np.spacing(np.abs(values).max()) <= step
    else:
        is_whole = wanted.kind in "iu" and wanted.itemsize <= values.itemsize
    if not is_whole:
        raise CorruptDataError(
            f"an earlier tensorzip stored this chunk's filtered {wanted} values as {values.dtype}, which lost some of "
            "their bits; write the array again from its source"
        )


register_codec(_NAME, TensorzipCodec)  # A copy that was not installed has no entry point.

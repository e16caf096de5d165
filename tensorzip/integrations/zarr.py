"""The Zarr 3 codec. It turns arrays into bytes, so it sees each chunk's shape and dtype."""

import asyncio
import math
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

try:
    import numcodecs
    from zarr.abc.codec import ArrayBytesCodec
    from zarr.core.array_spec import ArraySpec
    from zarr.core.buffer import Buffer, NDBuffer
except ImportError as error:
    raise ImportError("the Zarr codec needs Zarr 3: pip install 'zarr>=3.1'") from error

from tensorzip import arrays
from tensorzip.codecs.bounded import bounds, floats
from tensorzip.common import arguments, dtypes, float_modes
from tensorzip.errors import CorruptDataError
from tensorzip.tensor import compression, encoding, layout
from tensorzip.tensor import frame as frames

__all__ = ["TensorzipCodec"]

_NAME = "tensorzip"
_FILTERED = "filtered"  # The attribute of a chunk that holds the bits of another dtype than Zarr declared.
_filters: ContextVar[Sequence[Any]] = ContextVar("filters", default=())  # Those in front of the codec that is decoding.


@dataclass(frozen=True)
class TensorzipCodec(ArrayBytesCodec):
    """Pass it as `serializer=`, with `compressors=None`. The arguments are those of `compress`, for one chunk."""

    quality: int = 1
    layout: str | None = None
    abs_error: float | None = field(default=None, kw_only=True)

    is_fixed_size = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quality", arguments.integer("quality", self.quality, 0, 2))
        object.__setattr__(self, "layout", layout.check_name(self.layout))
        if self.abs_error is not None:
            object.__setattr__(self, "abs_error", bounds.check("abs_error", self.abs_error))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        if data.get("name") != _NAME:
            raise ValueError(f"the codec's name must be {_NAME!r}, not {data.get('name')!r}")
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        chosen = {key: value for key in ("layout", "abs_error") if (value := getattr(self, key)) is not None}
        return {"name": _NAME, "configuration": {"quality": self.quality, **chosen}}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        """Refuse an array as it is created, not when its first chunk is written."""
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.hasobject or dtype.kind == "T":
            raise TypeError(f"the {_NAME} codec needs elements of a fixed size, which {dtype} does not have")
        if self.layout is not None:
            layout.check(self.layout, array_spec.shape)
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError  # Zarr's way to say that it varies.

    async def encode(self, chunks_and_specs: Iterable[tuple[NDBuffer | None, ArraySpec]]) -> Iterable[Buffer | None]:
        for name in (each.to_dict()["name"] for each in _callers_filters()) if self.abs_error else ():
            if name != "transpose":
                raise ValueError(f"abs_error cannot be kept behind the filter {name!r}, which changes the values")
        return await super().encode(chunks_and_specs)

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_data, chunk_spec)

    async def decode(self, chunks_and_specs: Iterable[tuple[Buffer | None, ArraySpec]]) -> Iterable[NDBuffer | None]:
        token = _filters.set(_callers_filters())
        try:
            return await super().decode(chunks_and_specs)
        finally:
            _filters.reset(token)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_sync, chunk_data, chunk_spec)

    @float_modes.standard
    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        values, dtype, attributes = chunk_data.as_numpy_array(), _stored_dtype(chunk_spec), None
        values = values.reshape(chunk_spec.shape)  # A filter may have flattened it.
        if values.dtype.kind in "biuf" and not np.can_cast(values.dtype, dtype, "equiv"):
            # A filter changed the dtype and did not tell Zarr. BitRound's integers are the bits of floats.
            values = dtypes.little_endian(values)
            attributes = {_FILTERED: values.dtype.str}
            values = values.view(dtype) if values.itemsize == dtype.itemsize else values
        else:  # Zarr 3 stores no byte order with the dtype, and may hand over the caller's array as it came.
            values = values.astype(dtype, copy=False)
        fitting, bound = self.layout if len(self.layout or "") == values.ndim else None, None
        if self.abs_error and not attributes and floats.precision(dtype):
            bound = bounds.Bound(self.abs_error, is_rewritten=True, fill_value=float(chunk_spec.fill_value))
        encoder = encoding.Encoder(
            values.dtype, values.shape, self.quality, layout=fitting, attributes=attributes, bound=bound
        )
        return chunk_spec.prototype.buffer.from_bytes(encoder.to_bytes(values))

    @float_modes.standard
    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        dtype, shape, data = _stored_dtype(chunk_spec), chunk_spec.shape, chunk_data.as_numpy_array()
        values = compression.decompress(data, max_bytes=math.prod(shape) * max(dtype.itemsize, 8))
        wanted, step = _filter_output(chunk_spec.dtype.to_native_dtype())
        is_filtered = _FILTERED in frames.read_header(arrays.byte_view(data)).attributes
        fits = np.can_cast(values.dtype, dtype, "equiv") or (is_filtered and values.dtype.kind in "biuf")
        if values.shape not in (shape, (math.prod(shape),)) or not fits:
            raise CorruptDataError(f"a chunk is {values.dtype} {values.shape}, but the array's are {dtype} {shape}")
        if is_filtered and values.itemsize == wanted.itemsize:
            values = values.view(wanted.newbyteorder("<"))
        elif not is_filtered and not np.can_cast(values.dtype, wanted, "equiv"):
            _check_reversible(values, wanted, step)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values.astype(wanted, copy=False).reshape(shape))


def _callers_filters() -> Sequence[Any]:
    """Zarr does not tell a codec what is in front of it, but its pipeline, which calls the codec, knows."""
    return getattr(sys._getframe(2).f_locals.get("self"), "array_array_codecs", ())


def _stored_dtype(chunk_spec: ArraySpec) -> dtypes.DType:
    dtype: dtypes.DType = chunk_spec.dtype.to_native_dtype()
    return dtype.newbyteorder() if dtypes.is_big_endian(dtype) else dtype


def _filter_output(declared: dtypes.DType) -> tuple[dtypes.DType, int]:
    """The dtype that the filters really give, and what every value is a multiple of if that is an integer type."""
    described: list[Any] = [each.to_dict() for each in _filters.get()]
    last: Any = next((each for each in reversed(described) if each["name"] != "transpose"), {"name": ""})
    family, _, name = last["name"].partition(".")
    if family != "numcodecs":
        return declared, 1
    codec = numcodecs.get_codec({**last["configuration"], "id": name})
    if name == "bitround":
        dropped = np.finfo(declared).nmant - codec.keepbits if declared.kind == "f" else 0
        return (np.dtype(f"i{declared.itemsize}"), 1 << dropped) if dropped else (declared, 1)
    return np.dtype(getattr(codec, "astype", declared)), 1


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

"""The Zarr 3 codec. It turns arrays into bytes, so it sees each chunk's shape and dtype."""

import asyncio
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

try:
    from zarr.abc.codec import ArrayBytesCodec
    from zarr.core.array_spec import ArraySpec
    from zarr.core.buffer import Buffer, NDBuffer
except ImportError as error:
    raise ImportError("the Zarr codec needs Zarr 3: pip install 'zarr>=3.1'") from error

from tensorzip import arguments, dtypes, layout, tensor
from tensorzip.errors import CorruptDataError

__all__ = ["TensorzipCodec"]

_NAME = "tensorzip"


@dataclass(frozen=True)
class TensorzipCodec(ArrayBytesCodec):
    """Pass it as `serializer=`, with `compressors=None`. The arguments are those of `compress`, for one chunk."""

    quality: int = 1
    layout: str | None = None

    is_fixed_size = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quality", arguments.integer("quality", self.quality, 0, 2))
        object.__setattr__(self, "layout", layout.check_name(self.layout))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        if data.get("name") != _NAME:
            raise ValueError(f"the codec's name must be {_NAME!r}, not {data.get('name')!r}")
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        chosen = {} if self.layout is None else {"layout": self.layout}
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

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_data, chunk_spec)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_sync, chunk_data, chunk_spec)

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        # Zarr 3 stores no byte order with the dtype, and may hand over the caller's array as it came.
        values = chunk_data.as_numpy_array().astype(_stored_dtype(chunk_spec), copy=False)
        return chunk_spec.prototype.buffer.from_bytes(tensor.compress(values, self.quality, layout=self.layout))

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        dtype, shape = _stored_dtype(chunk_spec), chunk_spec.shape
        values = tensor.decompress(chunk_data.as_numpy_array(), max_bytes=math.prod(shape) * dtype.itemsize)
        if values.shape != shape or not np.can_cast(values.dtype, dtype, "equiv"):
            raise CorruptDataError(f"a chunk is {values.dtype} {values.shape}, but the array's are {dtype} {shape}")
        values = values.astype(chunk_spec.dtype.to_native_dtype(), copy=False)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)


def _stored_dtype(chunk_spec: ArraySpec) -> dtypes.DType:
    dtype: dtypes.DType = chunk_spec.dtype.to_native_dtype()
    return dtype.newbyteorder() if dtypes.is_big_endian(dtype) else dtype

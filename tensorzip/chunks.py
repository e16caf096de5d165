"""The path of one chunk between an array and a frame: byte order, the Sub filter, the codec."""

import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tensorzip import arguments, dtypes, filters, frame, grid
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.codecs import CompressionResult, Compressor, auto, registry
from tensorzip.dtypes import Array, DType
from tensorzip.frame import Chunk, Header
from tensorzip.grid import Region, Shape
from tensorzip.wire import Bytes

# Small enough for a codec's passes to stay in cache and for slices to be cheap; large enough to hide Python's share.
CHUNK_BYTES = 1 << 20
_FILTERED_RUN = 32  # The Sub filter restarts in each chunk, so a chunk is at least this long on the filtered axis.


@dataclass(slots=True)
class Encoder:
    """The checked options of one call to `compress`."""

    quality: int
    sub_filter_axis: int | None
    codec: Compressor | None  # None for the automatic choice.
    kernels: ModuleType
    threads: int | None

    @classmethod
    def from_arguments(
        cls, ndim: int, quality: Any, apply_sub_filter: Any, axis: Any, codec: Any, backend: Any, threads: Any
    ) -> "Encoder":
        quality, axis = arguments.integer("quality", quality, 0, 2), arguments.axis(axis, ndim)
        return cls(
            quality,
            axis if arguments.flag("apply_sub_filter", apply_sub_filter) and ndim else None,
            None if isinstance(codec, str) and codec == "auto" else registry.for_argument(codec, quality),
            backends.choose(backend),
            pool.check(threads),
        )

    def plan(self, dtype: DType, shape: Shape, attributes: dict[str, Any]) -> Header:
        chunk_bytes = sys.maxsize if getattr(self.codec, "needs_whole_tensor", False) else CHUNK_BYTES
        if attributes or dtype.names is not None:  # Records that compare equal can still differ in alignment.
            return _plan(dtype, shape, chunk_bytes, self.sub_filter_axis, attributes)
        return _plan_plain(dtype, shape, chunk_bytes, self.sub_filter_axis)

    def write(self, header: Header, array: Array, write: Callable[[Iterable[Bytes]], object]) -> None:
        """Write a whole frame, a few pieces at a time."""

        def encode(task: tuple[int, Region]) -> tuple[Bytes, ...]:
            return frame.pack_chunk(header, task[0], self.encode(array[task[1]]))

        write((header.packed,))
        pool.run(encode, header.regions(), header.chunk_count, self.threads, write)

    def encode(self, values: Array) -> Chunk:
        values = dtypes.little_endian(values)
        if self.sub_filter_axis is not None:
            differences = np.empty_like(values)
            filters.subtract(values, differences, self.sub_filter_axis, self.kernels)
            values = differences
        if self.codec is None:
            codec, result = auto.compress(values, self.quality)
        else:
            values = values.view()
            values.flags.writeable = False
            codec, result = self.codec, self.codec.compress(values)
        return Chunk(registry.stored_id(codec), _flat(result.encoded_data), _flat(result.ancillary_data))


def _plan(
    dtype: DType, shape: Shape, chunk_bytes: int, axis: int | None, attributes: dict[str, Any] | None = None
) -> Header:
    at_least = {} if axis is None else {axis: _FILTERED_RUN}
    return Header(dtype, shape, grid.fit(shape, chunk_bytes // (dtype.itemsize or 1), at_least), axis, attributes)


_plan_plain = functools.lru_cache(maxsize=256)(_plan)


def _flat(buffer: Any) -> Bytes:
    if type(buffer) is bytes:
        return buffer
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else b""


def decode(header: Header, chunk: Chunk, out: Array, kernels: ModuleType) -> None:
    """Fill `out`, the chunk's region of a tensor."""
    flags, swapped = out.flags, dtypes.is_big_endian(out.dtype)
    target = out if flags.c_contiguous and flags.aligned else np.empty(out.shape, out.dtype)
    values = target.view(out.dtype.newbyteorder()) if swapped else target
    registry.for_stored_id(chunk.codec).decompress(CompressionResult(chunk.encoded_data, chunk.ancillary_data), values)
    if header.sub_filter_axis is not None:
        filters.add_up(values, values, header.sub_filter_axis, kernels)
    if swapped:
        dtypes.as_words(values).byteswap(inplace=True)
    if target is not out:
        dtypes.opaque(out)[...] = dtypes.opaque(target)


def decode_all(
    header: Header, read_chunk: Callable[[int], Chunk], out: Array, kernels: ModuleType, threads: int | None
) -> None:
    if header.chunk_count == 1:
        decode(header, read_chunk(0), out, kernels)
        return

    def fill(task: tuple[int, Region]) -> None:
        decode(header, read_chunk(task[0]), out[task[1]], kernels)

    pool.run(fill, header.regions(), header.chunk_count, threads)

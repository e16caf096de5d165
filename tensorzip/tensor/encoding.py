"""From an array to a frame: planning the chunks, and taking each through byte order, the Sub filter and a codec."""

import functools
import math
import sys
from typing import Any

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.codecs import delta, filters, registry
from tensorzip.codecs.auto import codec as auto
from tensorzip.codecs.auto.codec import TransformsCompressor
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.auto.tree import Node
from tensorzip.codecs.bounded import codec as bounded
from tensorzip.codecs.bounded import lossless_check
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.common import arguments, dtypes, grid, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Shape
from tensorzip.common.wire import Bytes
from tensorzip.errors import warn
from tensorzip.tensor import checksum, frame, prediction
from tensorzip.tensor import layout as layouts
from tensorzip.tensor.frame import Chunk, Header

# Small enough for a codec's passes to stay in cache and for slices to be cheap; large enough to hide Python's share.
CHUNK_BYTES = 1 << 20
_IMAGE_FACTOR = 2  # Images have more tables to pay for, and one of a usual size then stays whole.
_MAX_OUT_OF_ORDER_BYTES = 16 << 20
_LARGEST_DELTA = 0.97  # Its coder can gain a little from an unrelated base, which is no reason to depend on one.
_FILTERED_RUN = 32  # The Sub filter restarts in each chunk, so a chunk is at least this long on the filtered axis.


class Encoder:
    """The checked options of one call to `compress`, and the header that follows from them."""

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        quality: Any = 1,
        apply_sub_filter: Any = False,
        axis: Any = -1,
        codec: Any = "auto",
        layout: Any = None,
        backend: Any = "auto",
        threads: Any = None,
        *,
        attributes: dict[str, Any] | None = None,
        images_alone: bool = False,
        in_order: bool = False,
        chunks: Any = None,
        bound: Bound | None = None,
        values: Any = None,
    ) -> None:
        """With `in_order`, a large tensor is cut so that it can be written out again a chunk at a time.

        If `values` is the tensor as an array, its chunks are cut to suit what a sample of it holds.
        """
        quality, axis = arguments.integer("quality", quality, 0, 2), arguments.axis(axis, len(shape))
        filtered = axis if arguments.flag("apply_sub_filter", apply_sub_filter) and shape else None
        self._codec = None if isinstance(codec, str) and codec == "auto" else registry.for_argument(codec, quality)
        if bound and (self._codec is not None or filtered is not None):
            raise ValueError("an error bound has a coder of its own, so it cannot go with a codec or the Sub filter")
        self.bound = bound
        if dtype.metadata:
            warn(f"the dtype's metadata is not stored: {', '.join(map(repr, dtype.metadata))}")
        backends.check(backend)  # Only to check it: encoding has no CUDA kernels.
        self._threads = pool.check(threads)
        layout = None if layout is None else layouts.check(layout, shape)
        chunk_bytes = sys.maxsize if getattr(self._codec, "needs_whole_tensor", False) else CHUNK_BYTES
        if chunks is not None:
            chunks = grid.chosen(chunks, shape, dtype.itemsize)
            if chunk_bytes == sys.maxsize and all(shape) and chunks != shape:
                raise ValueError(f"this codec needs the whole tensor, so it cannot take chunks of shape {chunks}")
        plan = dtype, shape, quality, filtered, layout, chunk_bytes, images_alone, in_order, chunks
        is_plain = not attributes and dtype.names is None  # Records that are equal can still differ in alignment.
        self.header, self._search = _plan_plain(*plan) if is_plain else _plan(*plan, attributes)
        is_free = chunks is None and filtered is None and self._codec is None and not images_alone
        if is_free and self.header.chunk_shape != shape and isinstance(values, np.ndarray):
            wider = layouts.for_structure(values, layout, self.header.chunk_shape, chunk_bytes)
            is_streamed = in_order and values.nbytes > _MAX_OUT_OF_ORDER_BYTES
            if wider and (not is_streamed or grid.is_in_order(shape, wider)):
                self.header = Header(dtype, shape, wider, None, attributes)

    def to_bytes(self, array: Array) -> bytes:
        return frame.to_bytes(self.header, lambda number, region: self.encode(array[region]), self._threads)

    def encode(self, shared: Array) -> Chunk:
        """Another thread may be changing `shared`. The coder of weights reads it once, and all others get a copy."""
        values, as_weights = dtypes.little_endian(shared), None
        if self._codec is None and not self.bound:
            as_weights, is_best = self._search.try_as_weights(values)
            if as_weights and is_best:
                return Chunk(as_weights.step, as_weights.parameters.data, b"")
        values = memory.copy(values) if values is shared else values
        if self.header.sub_filter_axis is not None:
            differences = memory.array(values.shape, values.dtype)
            filters.subtract(values, differences, self.header.sub_filter_axis)
            values = differences
        if self.bound:
            return self._encode_within(self.bound, values)
        if self._codec is None:
            return _as_chunk(self._search.find_structure(values, as_weights), values)
        if type(self._codec) is TransformsCompressor:  # Like "auto", it must know of the layout and the Sub filter.
            return _as_tree(self._search.encode(values), values)
        values.flags.writeable = False
        result = self._codec.compress(values)
        return Chunk(registry.stored_id(self._codec), _flat(result.encoded_data), _flat(result.ancillary_data))

    def _encode_within(self, bound: Bound, values: Array) -> Chunk:
        """The smaller of the rounded values and the exact ones."""
        verdict = lossless_check.judge(values, bound, self._search.quality)
        lossy = bounded.encode(values, bound, self._search, verdict.search_indices)
        if lossy is None or verdict.try_lossless:
            exact = _as_chunk(self._search.encode(values), values)
            if lossy is None or len(exact.encoded_data) <= len(lossy.data) + frame.CHECK_BYTES:
                return exact
        return Chunk(bounded.NUMBER, lossy.data, b"", checksum.of_values(lossy.restored))

    def encode_delta(self, shared: Array, base: Array) -> tuple[Chunk, str | None]:
        """A delta, with the digest of the base's box, if that is smaller than the values by themselves."""
        values, base = memory.snapshot(shared), memory.snapshot(base)
        predicted, is_converted = base, not dtypes.same(base.dtype, values.dtype)
        if is_converted or base.shape != values.shape:
            prediction.predict(base, predicted := memory.array(values.shape, values.dtype))
        data = delta.encode(values, predicted, self._search.quality)
        is_contested = len(data) > 1 and (self.bound or not self._search.needs_more_than(values, len(data)))
        if is_contested and len((plain := self.encode(values)).encoded_data) * _LARGEST_DELTA <= len(data):
            return plain, None
        values_crc = checksum.of_values(values) if is_converted else None
        return Chunk(delta.NUMBER, data, b"", values_crc), prediction.digest(base)


def _as_chunk(tree: Node, values: Array) -> Chunk:
    """A lone leaf goes under that leaf's own codec."""
    return (
        Chunk(tree.step.value, _flat(tree.parameters), b"") if tree.step in auto.ALSO_CODECS else _as_tree(tree, values)
    )


def _as_tree(tree: Node, values: Array) -> Chunk:
    values_crc = checksum.of_values(values) if tree.uses_floats else None
    return Chunk(auto.NUMBER, auto.serialize(tree, values), b"", values_crc)


def _plan(
    dtype: DType,
    shape: Shape,
    quality: int,
    filtered: int | None,
    layout: str | None,
    chunk_bytes: int,
    images_alone: bool,
    in_order: bool,
    chunks: Shape | None,
    attributes: dict[str, Any] | None = None,
) -> tuple[Header, Search]:
    layout = layout or layouts.detect(dtype, shape)
    if dtype.names and len(dtype.names) > 1 and chunk_bytes != sys.maxsize:
        chunk_bytes *= layouts.STRUCTURE_FACTOR
    elements, at_least = chunk_bytes // (dtype.itemsize or 1), {} if filtered is None else {filtered: _FILTERED_RUN}
    is_streamed = in_order and math.prod(shape) * dtype.itemsize > _MAX_OUT_OF_ORDER_BYTES
    if chunks is not None:
        chunk_shape = chunks
    elif layout is None or chunk_bytes == sys.maxsize or is_streamed:
        chunk_shape = grid.fit(shape, elements, at_least)
    else:
        chunk_shape = layouts.chunk_shape(
            layout, shape, dtype.itemsize, _IMAGE_FACTOR * elements, at_least, images_alone
        )
    search = Search(quality, layouts.channel_axis(layout, shape), may_predict=filtered is None)
    return Header(dtype, shape, chunk_shape, filtered, attributes), search


_plan_plain = functools.lru_cache(maxsize=256)(_plan)


def _flat(buffer: Any) -> Bytes:
    if type(buffer) is bytes:
        return buffer
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else b""

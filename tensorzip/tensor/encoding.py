"""From an array to a frame: planning the chunks, and taking each through the Sub filter and a codec."""

import enum
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.codecs import registry
from tensorzip.codecs.auto.codec import AUTO
from tensorzip.codecs.bounded import bounds
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.codecs.deltas.bases import BaseBox
from tensorzip.codecs.prediction import sub_filter
from tensorzip.codecs.protocol import Chunk, Codec, Settings
from tensorzip.common import arguments, dtypes, grid, lazy, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source
from tensorzip.errors import warn
from tensorzip.tensor import frame
from tensorzip.tensor import layout as layouts
from tensorzip.tensor.frame import Header

# Small enough for a codec's passes to stay in cache and for slices to be cheap; large enough to hide Python's share.
CHUNK_BYTES = 1 << 20
_IMAGE_FACTOR = 2  # Images have more tables to pay for, and one of a usual size then stays whole.
_BFLOAT16_FACTOR = 2  # Its coder is so fast that Python and sampling would take a fifth of a usual chunk's time.
_MAX_OUT_OF_ORDER_BYTES = 16 << 20
_FILTERED_RUN = 32  # The Sub filter restarts in each chunk, so a chunk is at least this long on the filtered axis.


class Purpose(enum.IntEnum):
    """What a tensor's chunks are cut for."""

    SIZE = enum.auto()  # They suit what a sample of the values holds.
    SAVING = enum.auto()  # Likewise, but unrelated images are kept apart, since a file is read a part at a time.
    STREAMING = enum.auto()  # As for size, but a large tensor can be written out again a chunk at a time.
    INDEXING = enum.auto()  # Each image of a batch has its own.
    NESTING = enum.auto()  # The tensor is itself a chunk of another library's, so they go by its shape alone.


_BY_THE_VALUES = (Purpose.SIZE, Purpose.SAVING, Purpose.STREAMING)


class Options(NamedTuple):
    """How to encode one tensor."""

    quality: int = 1
    codec: Codec = AUTO
    sub_filter_axis: int | None = None
    layout: str | None = None
    chunks: Any = None
    bound: Bound | None = None
    purpose: Purpose = Purpose.SIZE
    threads: int | None = None

    @classmethod
    def checked(cls, array: Array, given: tuple[Any, ...], purpose: Purpose) -> "Options":
        """From the arguments of `compress` after the tensor, in their order."""
        quality, apply_sub_filter, axis, codec, layout, backend, threads, chunks, *errors = given
        axis = arguments.axis(axis, array.ndim)
        backends.check(backend)  # Only to check it: encoding has no CUDA kernels.
        return cls(
            arguments.integer("quality", quality, 0, 2),
            AUTO if isinstance(codec, str) and codec == "auto" else registry.for_argument(codec),
            axis if arguments.flag("apply_sub_filter", apply_sub_filter) and array.ndim else None,
            layout,
            chunks,
            bounds.for_tensor(array, *errors),
            purpose,
            pool.check(threads),
        )

    def for_far_repeats(self) -> "Options":
        """For bytes. At quality 0, zstd would not look back as far as a chunk is long."""
        return self._replace(quality=max(self.quality, 1), codec=registry.for_argument("zstd"), chunks=(-1,))


class Encoder:
    """A tensor's header, and the codec for its chunks."""

    def __init__(self, source: Source, options: Options, attributes: dict[str, Any] | None = None) -> None:
        quality, codec, filtered, layout, chunks, self.bound, purpose, self._threads = options
        dtype, shape = source.dtype, tuple(source.shape)
        if self.bound:
            if codec is not AUTO or filtered is not None:
                raise ValueError(
                    "an error bound has a coder of its own, so it cannot go with a codec or the Sub filter"
                )
            from tensorzip.codecs.bounded.codec import Bounded

            codec = Bounded(self.bound)
        if dtype.metadata:
            warn(f"the dtype's metadata is not stored: {', '.join(map(repr, dtype.metadata))}")
        layout = None if layout is None else layouts.check(layout, shape)
        chunk_bytes = sys.maxsize if codec.needs_whole_tensor else CHUNK_BYTES
        if chunks is not None:
            chunks = grid.chosen(chunks, shape, dtype.itemsize)
            if codec.needs_whole_tensor and all(shape) and chunks != shape:
                raise ValueError(f"this codec needs the whole tensor, so it cannot take chunks of shape {chunks}")
        plan = dtype, shape, quality, filtered, layout, chunk_bytes, purpose, chunks
        is_plain = not attributes and dtype.names is None  # Records that are equal can still differ in alignment.
        self.header, self._settings = _plan_plain(*plan) if is_plain else _plan(*plan, attributes)
        self._codec = codec
        is_free = chunks is None and filtered is None and options.codec is AUTO and purpose in _BY_THE_VALUES
        is_batch = purpose == Purpose.SAVING and not self.bound and layouts.is_batch(dtype, shape)
        is_cut = is_batch or self.header.chunk_shape != shape
        if is_free and is_cut and (isinstance(source, np.ndarray) or lazy.is_foreign(source)):
            axes = _long_axes(shape, layout)
            usual = tuple(self.header.chunk_shape[axis] for axis in axes)
            better = layouts.for_structure(lazy.Squeezed(source, axes), layout, usual, chunk_bytes, is_batch)
            better = better and _widened(better, axes, shape)
            if better and (not _is_streamed(lazy.nbytes(source), purpose) or grid.is_in_order(shape, better)):
                self.header = Header(dtype, shape, better, None, attributes)

    def to_bytes(self, array: Array) -> bytes:
        return frame.to_bytes(self.header, lambda number, region: self.encode(array[region]), self._threads)

    def encode(self, shared: Array, base: Array | None = None) -> Chunk:
        """One chunk, as a delta of the base's box if that is smaller. Another thread may be changing either."""
        codec = self._codec
        if base is not None:
            from tensorzip.codecs.deltas.codec import Delta

            codec = Delta(BaseBox(base), codec)
        if (axis := self.header.sub_filter_axis) is None:
            return codec.encode(shared if codec.may_read_shared_memory else memory.snapshot(shared), self._settings)
        values = memory.snapshot(shared)
        sub_filter.subtract(values, differences := memory.array(values.shape, values.dtype), axis)
        return codec.encode(differences, self._settings)


def _is_streamed(nbytes: int, purpose: Purpose) -> bool:
    return purpose == Purpose.STREAMING and nbytes > _MAX_OUT_OF_ORDER_BYTES


def _plan(
    dtype: DType,
    shape: Shape,
    quality: int,
    filtered: int | None,
    layout: str | None,
    chunk_bytes: int,
    purpose: Purpose,
    chunks: Shape | None,
    attributes: dict[str, Any] | None = None,
) -> tuple[Header, Settings]:
    is_batch = purpose == Purpose.INDEXING and (layouts.detect(dtype, shape) or "").startswith("N") and shape[0] > 1
    axes = range(len(shape)) if is_batch or filtered is not None else _long_axes(shape, layout)
    whole, shape = shape, tuple(shape[axis] for axis in axes)
    layout = layout or layouts.detect(dtype, shape)
    if dtype.names and len(dtype.names) > 1 and chunk_bytes != sys.maxsize:
        chunk_bytes *= layouts.STRUCTURE_FACTOR
    elif (
        (dtype.itemsize, dtypes.exponent_bits(dtype)) == (2, 8)
        and purpose in _BY_THE_VALUES
        and not layout
        and chunk_bytes != sys.maxsize
    ):
        chunk_bytes *= _BFLOAT16_FACTOR
    elements, at_least = chunk_bytes // (dtype.itemsize or 1), {} if filtered is None else {filtered: _FILTERED_RUN}
    if layout is None or chunk_bytes == sys.maxsize or _is_streamed(math.prod(shape) * dtype.itemsize, purpose):
        chunk_shape = grid.fit(shape, elements, at_least)
    else:
        is_alone = purpose == Purpose.INDEXING
        chunk_shape = layouts.chunk_shape(layout, shape, dtype.itemsize, _IMAGE_FACTOR * elements, at_least, is_alone)
    chunk_shape = _widened(chunk_shape, axes, whole) if chunks is None else chunks
    return Header(dtype, whole, chunk_shape, filtered, attributes), Settings(quality, may_predict=filtered is None)


def _long_axes(shape: Shape, layout: str | None) -> Sequence[int]:
    """An axis of one changes nothing, unless the caller has named it."""
    return [axis for axis, length in enumerate(shape) if length != 1 or layout]


def _widened(lengths: Shape, axes: Sequence[int], shape: Shape) -> Shape:
    along = dict(zip(axes, lengths, strict=True))
    return tuple(along.get(axis, 1) for axis in range(len(shape)))


_plan_plain = functools.lru_cache(maxsize=256)(_plan)

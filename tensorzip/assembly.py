"""Decoding all of a tensor's chunks into one array, in host memory or on a GPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays, dtypes, grid
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.chunks import Fill
from tensorzip.codecs import registry
from tensorzip.codecs.leaves import PlanesCompressor
from tensorzip.coders import planes_on_gpu
from tensorzip.dtypes import Array
from tensorzip.frame import Chunk, Header
from tensorzip.gpu import Gpu, Resident
from tensorzip.grid import Region

Read = Callable[[int], Chunk | None]  # The checked chunk of this number; or None if it does not decode by itself.

_PLANES = registry.stored_id(PlanesCompressor())


def decode(
    header: Header, read: Read, fill: Fill, kind: arrays.Kind, out: Any, backend: str, threads: int | None
) -> Any:
    """The whole tensor, in `out` or in a new array of the given kind."""
    if out is None and not backends.is_for_gpu(planes_on_gpu.JOB, backend, kind.place, header.nbytes):
        return kind.restore(on_host(header, fill, None, threads))  # For a small tensor, the rest would add a tenth.
    target = None if out is None else arrays.writable_view(out, header.dtype, header.shape)
    place = kind.place if target is None else target.place if isinstance(target, Resident) else None
    on_gpu = partial(_on_gpu, header, read, fill, target, threads)
    on_cpu = partial(on_host, header, fill, target, threads)
    result = backends.run(planes_on_gpu.JOB, backend, place, header.nbytes, on_gpu, on_cpu)
    if target is None:
        return kind.restore(result)
    if result is not target:
        if isinstance(target, Resident):
            target.assign(arrays.on_host(result))
        else:
            dtypes.opaque(target)[...] = dtypes.opaque(arrays.on_host(result))
    return out


def on_host(header: Header, fill: Fill, target: Array | Resident | None, threads: int | None) -> Array:
    """In `target` if that is in host memory, and otherwise in a new array."""
    array = target if isinstance(target, np.ndarray) else np.ndarray(header.shape, header.dtype)
    if header.chunk_count == 1:
        fill(0, array)
    else:
        pool.run(lambda task: fill(task[0], array[task[1]]), header.regions(), header.chunk_count, threads)
    return array


def _on_gpu(
    header: Header, read: Read, fill: Fill, target: Array | Resident | None, threads: int | None, gpu: Gpu
) -> Array | Resident:
    """The host checks each chunk. Those of the planes codec cross the bus as they are, and the rest decoded."""
    is_plain = header.sub_filter_axis is None and not dtypes.is_big_endian(header.dtype)
    if not (header.nbytes and is_plain and grid.is_in_order(header.shape, header.chunk_shape)):
        return on_host(header, fill, target, threads)
    result = target if isinstance(target, Resident) else gpu.result(header.shape, header.dtype)
    word = dtypes.UNSIGNED[dtypes.word_size(header.dtype)]
    decoder = planes_on_gpu.Decoder(gpu, result.flat(word))

    def prepare(task: tuple[int, Region]) -> planes_on_gpu.Located | Array:
        shape, chunk = grid.shape_of(task[1], header.shape), read(task[0])
        count = math.prod(shape) * header.dtype.itemsize // word.itemsize
        is_planes = chunk is not None and chunk.codec == _PLANES and not chunk.ancillary_data
        if chunk and is_planes and (found := planes_on_gpu.locate(chunk.encoded_data, count, word)):
            return found
        fill(task[0], values := np.ndarray(shape, header.dtype))
        return dtypes.as_words(values)

    regions = iter(header.regions())
    for first in range(0, header.chunk_count, planes_on_gpu.BATCH_CHUNKS):
        batch: list[planes_on_gpu.Located | Array] = []
        count = min(planes_on_gpu.BATCH_CHUNKS, header.chunk_count - first)
        pool.run(prepare, [next(regions) for _ in range(count)], count, threads, batch.append)
        decoder.append(batch)
    decoder.finish()
    return result

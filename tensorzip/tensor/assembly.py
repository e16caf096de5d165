"""A whole tensor as the kind of array that was asked for, decoded in host memory or on a GPU."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.codecs import planes_on_gpu
from tensorzip.codecs.auto.tree import Step
from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.tensor import decoding
from tensorzip.tensor.frame import Frame


def decode(frame: Frame, kind: arrays.Kind, out: Any, backend: str, threads: int | None) -> Any:
    """In `out`, or in a new array of the given kind."""
    header = frame.header
    if out is None and not backends.is_for_gpu(planes_on_gpu.JOB, backend, kind.place, header.nbytes):
        return kind.restore(decoding.to_array(frame, threads))  # For a small tensor, the rest would add a tenth.
    target = None if out is None else arrays.writable_view(out, header.dtype, header.shape)
    place = kind.place if target is None else target.place if isinstance(target, Resident) else None
    on_gpu, on_cpu = partial(_on_gpu, frame, target, threads), partial(_on_host, frame, target, threads)
    result = backends.run(planes_on_gpu.JOB, backend, place, header.nbytes, on_gpu, on_cpu)
    if target is None:
        return kind.restore(result)
    if result is not target:
        if isinstance(target, Resident):
            target.assign(arrays.on_host(result))
        else:
            dtypes.opaque(target)[...] = dtypes.opaque(arrays.on_host(result))
    return out


def _on_host(frame: Frame, target: Array | Resident | None, threads: int | None) -> Array:
    return decoding.to_array(frame, threads, target if isinstance(target, np.ndarray) else None)


def _on_gpu(frame: Frame, target: Array | Resident | None, threads: int | None, gpu: Gpu) -> Array | Resident:
    """The host checks each chunk. Those of the planes codec cross the bus as they are, and the rest decoded."""
    header = frame.header
    is_plain = header.sub_filter_axis is None and not dtypes.is_big_endian(header.dtype)
    if not (header.nbytes and is_plain and grid.is_in_order(header.shape, header.chunk_shape)):
        return _on_host(frame, target, threads)
    result = target if isinstance(target, Resident) else gpu.result(header.shape, header.dtype)
    word = dtypes.UNSIGNED[dtypes.word_size(header.dtype)]
    decoder = planes_on_gpu.Decoder(gpu, result.flat(word))

    def prepare(number: int) -> planes_on_gpu.Located | Array:
        count = math.prod(header.shape_of_chunk(number)) * header.dtype.itemsize // word.itemsize
        with suppress(TensorzipError):  # The host's decoder says what is wrong, and with which tensor.
            chunk = frame.read_chunk(number)
            is_planes = chunk.codec == Step.PLANES and not chunk.ancillary_data and frame.digest_of(number) is None
            if is_planes and (found := planes_on_gpu.locate(chunk.encoded_data, count, word)):
                return found
        return dtypes.as_words(decoding.perform(decoding.Task(frame, number)))

    for first in range(0, header.chunk_count, planes_on_gpu.BATCH_CHUNKS):
        numbers = range(header.chunk_count)[first : first + planes_on_gpu.BATCH_CHUNKS]
        batch: list[planes_on_gpu.Located | Array] = []
        pool.run(prepare, numbers, len(numbers), threads, batch.append)
        decoder.append(batch)
    decoder.finish()
    return result

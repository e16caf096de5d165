"""A whole tensor as the kind of array that was asked for, decoded in host memory or on a GPU."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.codecs.weights import on_gpu as weights_on_gpu
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.tensor import decoding
from tensorzip.tensor.frame import Frame


def decode(frame: Frame, kind: arrays.Kind, out: Any, backend: str, threads: int | None) -> Any:
    """In `out`, or in a new array of the given kind."""
    header = frame.header
    if out is None and not backends.is_for_gpu(weights_on_gpu.JOB, backend, kind.place, header.nbytes):
        return kind.restore(decoding.to_array(frame, threads))  # For a small tensor, the rest would add a tenth.
    target = None if out is None else arrays.writable_view(out, header.dtype, header.shape)
    place = kind.place if target is None else target.place if isinstance(target, Resident) else None
    on_gpu, on_cpu = partial(_on_gpu, frame, target, threads), partial(_on_host, frame, target, threads)
    result = backends.run(weights_on_gpu.JOB, backend, place, header.nbytes, on_gpu, on_cpu)
    if target is None:
        return kind.restore(result)
    if result is not target:
        if isinstance(target, Resident):
            target.assign(arrays.on_host(result))
        else:
            dtypes.opaque(target)[...] = dtypes.opaque(arrays.on_host(result))
    return out


def decode_all(frames: Sequence[Frame], kind: arrays.Kind, backend: str, threads: int | None) -> list[Any]:
    """As torch tensors on a GPU, each in memory of its own. The host holds no more than one at a time."""
    distinct = list(dict.fromkeys(frames))

    def on_gpu(gpu: Gpu) -> dict[Frame, Any]:
        pairs = [(frame, result) for frame in distinct if (result := _allocate(gpu, frame))]
        _fill(gpu, pairs, threads)
        return {frame: result.value for frame, result in pairs}

    fresh: dict[Frame, Any] = backends.run(weights_on_gpu.JOB, backend, kind.place, 0, on_gpu, dict) if frames else {}
    fresh |= {frame: kind.restore(decoding.to_array(frame, threads)) for frame in distinct if frame not in fresh}
    every = dict(fresh)
    return [fresh.pop(frame) if frame in fresh else every[frame].clone() for frame in frames]


def _allocate(gpu: Gpu, frame: Frame) -> Resident | None:
    """None for what is left to the host: torch has no big-endian types."""
    header = frame.header
    if gpu.place.library == "torch":
        arrays.torch_dtype(header.dtype)
    return gpu.result(header.shape, header.dtype) if header.nbytes and not dtypes.is_big_endian(header.dtype) else None


def _on_host(frame: Frame, target: Array | Resident | None, threads: int | None) -> Array:
    return decoding.to_array(frame, threads, target if isinstance(target, np.ndarray) else None)


def _on_gpu(frame: Frame, target: Array | Resident | None, threads: int | None, gpu: Gpu) -> Array | Resident:
    result = target if isinstance(target, Resident) else _allocate(gpu, frame)
    if result is None:
        return _on_host(frame, target, threads)
    _fill(gpu, [(frame, result)], threads)
    return result


def _fill(gpu: Gpu, pairs: list[tuple[Frame, Resident]], threads: int | None) -> None:
    from tensorzip.tensor import staging

    staging.fill(gpu, pairs, threads)

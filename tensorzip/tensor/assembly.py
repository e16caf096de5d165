"""A whole tensor as the kind of array that was asked for, decoded in host memory or on a GPU."""

from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.codecs import weights_on_gpu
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


def _on_host(frame: Frame, target: Array | Resident | None, threads: int | None) -> Array:
    return decoding.to_array(frame, threads, target if isinstance(target, np.ndarray) else None)


def _on_gpu(frame: Frame, target: Array | Resident | None, threads: int | None, gpu: Gpu) -> Resident:
    result = target if isinstance(target, Resident) else gpu.result(frame.header.shape, frame.header.dtype)
    _fill(gpu, [(frame, result)], threads)
    return result


def _fill(gpu: Gpu, pairs: list[tuple[Frame, Resident]], threads: int | None) -> None:
    from tensorzip.tensor import staging

    staging.fill(gpu, pairs, threads)

"""Arrays from the views and the CompressedTensors of a Torch7 file."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from tensorzip.common import memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import check_dimensions
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.model import fits_an_array
from tensorzip.formats.torch7.objects import Table, Tensor, dtype_of, located
from tensorzip.formats.torch7.scanners import Binary, Storage, check_scratch

_BEST_RATIO = 1032  # of deflate


class _Plan(NamedTuple):
    """An array to make, from a view of its elements or of their zlib stream."""

    view: Tensor
    dtype: DType
    shape: tuple[int, ...]
    is_deflated: bool = False
    is_filtered: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def load(found: Mapping[str, Tensor | Storage | Table], scanner: Binary, max_bytes: int | None) -> dict[str, Array]:
    """Contiguous arrays that share no memory, though their views did."""
    plan_of = functools.cache(lambda value: _plan(value, scanner))
    plans: dict[str, _Plan] = {}
    total = 0
    for name, value in found.items():
        with _naming(name):
            plans[name] = plan_of(value)
            memory.check_claim(total := total + plans[name].nbytes, max_bytes)
    storages = {plan.view.storage for plan in plans.values()}
    check_scratch(sum(storage.length * storage.dtype.itemsize for storage in storages), max_bytes)
    check_scratch(sum(plan.view.shape[0] for plan in plans.values() if plan.is_deflated), max_bytes)

    elements = functools.cache(scanner.elements)
    arrays = {}
    for name, plan in plans.items():
        with _naming(name):
            array = _view(plan.view, elements)
            if plan.is_deflated:
                array = _inflate(array.tobytes(), plan)
            elif array.flags.c_contiguous and array.size == plan.view.storage.length and plan.view.storage in storages:
                storages.remove(plan.view.storage)  # One tensor may keep the storage itself, which saves a copy.
            else:
                array = array.copy()
            arrays[name] = array
    return arrays


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TensorzipError as error:
        raise located(error, name) from None


def _plan(value: Tensor | Storage | Table, scanner: Binary) -> _Plan:
    if not isinstance(value, Table):
        view = Tensor(value, (value.length,), (1,)) if isinstance(value, Storage) else value
        return _Plan(view, view.storage.dtype, view.shape)
    fields = {key: field for key, field in value.pairs if isinstance(key, str)}
    data, size, source = fields.get("data"), fields.get("size"), fields.get("src_type")
    if not isinstance(data, Tensor) or data.storage.dtype != np.uint8 or len(data.shape) != 1:
        raise CorruptDataError("the CompressedTensor's `data` is not a ByteTensor of one dimension")
    if data.shape[0] > data.storage.length:
        raise CorruptDataError("the CompressedTensor's `data` is longer than its storage")
    if not isinstance(size, Storage) or size.dtype.kind != "i":
        raise CorruptDataError("the CompressedTensor's `size` is not a LongStorage of sizes")
    if not isinstance(source, str) or (dtype := dtype_of(source, scanner.long_bytes)) is None:
        raise CorruptDataError("the CompressedTensor's `src_type` is not a class of tensor")
    check_dimensions(size.length)
    shape = tuple(scanner.elements(size).tolist()) or (0,)
    plan = _Plan(data, dtype, shape, is_deflated=True, is_filtered=fields.get("apply_sub_filter") is True)
    if min(shape) < 0 or not fits_an_array(shape, dtype.itemsize) or plan.nbytes > _BEST_RATIO * data.shape[0]:
        raise CorruptDataError(f"a zlib stream of {data.shape[0]:,} bytes cannot hold the stated shape {shape}")
    return plan


def _view(view: Tensor, elements: Callable[[Storage], Array]) -> Array:
    flat = elements(view.storage)
    strides = [stride * flat.itemsize for stride in view.strides]
    if not flat.size:
        return np.empty(view.shape, flat.dtype)
    return np.ndarray(view.shape, flat.dtype, flat, view.offset * flat.itemsize, strides)


def _inflate(stream: bytes, plan: _Plan) -> Array:
    inflater = zlib_ng.decompressobj()
    try:
        data = inflater.decompress(stream, plan.nbytes + 1)
    except zlib_ng.error as error:  # type: ignore[misc]
        raise CorruptDataError(f"its zlib stream is damaged ({error})") from None
    if len(data) > plan.nbytes:
        raise CorruptDataError(f"its zlib stream inflates past the stated {plan.nbytes:,} bytes")
    if len(data) < plan.nbytes or not inflater.eof:
        raise CorruptDataError(f"its zlib stream is cut short, at {len(data):,} of the stated {plan.nbytes:,} bytes")
    if inflater.unused_data:
        raise CorruptDataError("its zlib stream is followed by other bytes")
    array = np.frombuffer(data, plan.dtype).reshape(plan.shape)
    # torchzlib takes differences in the element's own arithmetic, floats too, so this is not our Sub filter.
    return np.cumsum(array, axis=-1, dtype=plan.dtype) if plan.is_filtered else array.copy()

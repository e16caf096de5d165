"""Buffers that save a copy or a page fault, and the limit on how much a frame may claim."""

import contextlib
import ctypes
import functools
import math
import mmap
import threading
import traceback
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorzip.common import arguments, dtypes, machine
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import LimitError

_BYTE = dtypes.UNSIGNED[1]
_HUGE_PAGE = 2 << 20
_WORTH_DROPPING_THE_GIL = 64 << 10
_LARGEST_HEAP_BLOCK = 31 << 20
_KEPT_SIZES = range(64 << 10, 8 << 20)  # Smaller blocks come quickly from malloc; larger ones are not worth holding.


class _Lease(weakref.ref[Array]):
    """Its callback puts it on a free list when the last view of its block is gone."""

    __slots__ = ("block",)
    block: memoryview


class _Pool:
    """One thread's blocks. Only a cycle holds it, so the garbage collector gives them back."""

    def __init__(self) -> None:
        self.free: dict[int, list[_Lease]] = defaultdict(list)  # By the bits in their size.
        self.leases: dict[int, _Lease] = {}
        self.cycle = self


class _Local(threading.local):
    pool: Callable[[], _Pool | None] = staticmethod(lambda: None)


_local = _Local()


def buffer(nbytes: int) -> Array:
    """Uninitialised bytes, in a block that this thread reuses once every view of it is gone.

    malloc tends to hand blocks of this size back to the system, and the page faults then cost more than a codec.
    """
    if nbytes not in _KEPT_SIZES:
        return np.empty(nbytes, _BYTE)
    if (pool := _local.pool()) is None:
        _local.pool = weakref.ref(pool := _Pool())
    free = pool.free[bits := (nbytes - 1).bit_length()]
    try:
        block = free.pop().block
    except IndexError:
        block = np.empty(1 << bits, np.uint8).data
    leased = np.frombuffer(block, _BYTE, nbytes)
    lease = _Lease(leased, free.append)
    lease.block = block
    pool.leases[id(block)] = lease
    return leased


def array(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array in a `buffer`."""
    nbytes = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, buffer(nbytes)) if nbytes in _KEPT_SIZES else np.empty(shape, dtype)


def copy(source: Array) -> Array:
    result = array(source.shape, source.dtype)
    dtypes.opaque(result)[...] = dtypes.opaque(source)
    return result


def snapshot(shared: Array) -> Array:
    """The values, C-contiguous and little-endian, in memory that no other thread can change. Each word is read once."""
    own = dtypes.little_endian(shared)
    return copy(own) if own is shared else own


def let_go(view: memoryview, error: BaseException | None, callers_error: BaseException | None) -> None:
    """Release a view, and the slices of it that our tracebacks hold: they would stop the caller closing an mmap."""
    while error is not None and error is not callers_error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    with contextlib.suppress(BufferError):
        view.release()


def check_claim(nbytes: int, max_bytes: int | None) -> None:
    """Refuse data that says it decodes to more than the caller allows, or than this machine has."""
    limit = machine.memory_bytes() if max_bytes is None else arguments.integer("max_bytes", max_bytes, 0)
    if nbytes > limit:
        which = "this machine's memory; pass max_bytes to allow more" if max_bytes is None else "max_bytes"
        raise LimitError(f"the data decodes to {nbytes:,} bytes, over the limit of {limit:,} ({which})")


def _c_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_bytes = _c_api("PyBytes_FromStringAndSize", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t)
_contents = _c_api("PyBytes_AsString", ctypes.c_void_p, ctypes.c_void_p)
_resize = _c_api("_PyBytes_Resize", ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_ssize_t)
_release = _c_api("Py_DecRef", None, ctypes.c_void_p)
_writable = _c_api("PyMemoryView_FromMemory", ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)
_PYBUF_WRITE = 0x200


class BytesBuilder:
    """Fills one `bytes` object in place, as C extensions do.

    Joining the pieces would hold them all twice and read them back from main memory; `io.BytesIO` either clears
    its buffer or moves it as it grows.
    """

    def __init__(self, capacity: int) -> None:
        self._object = ctypes.c_void_p()
        # glibc maps fresh pages for any block larger than it has seen freed, and ours shrinks before it is freed.
        np.empty(min(capacity + mmap.PAGESIZE, _LARGEST_HEAP_BLOCK), np.uint8)
        self._object.value = _new_bytes(None, max(capacity, 2))  # Shorter ones are shared by the interpreter.
        self._size = 0
        self._map(max(capacity, 2))

    def _map(self, capacity: int) -> None:
        address = _contents(self._object)
        self._room = _writable(address, capacity, _PYBUF_WRITE)
        if capacity >= 2 * _HUGE_PAGE:
            _ask_for_huge_pages(address, capacity)

    def write(self, pieces: Iterable[Any]) -> None:
        for piece in pieces:
            start, self._size = self._size, self._size + len(piece)
            if self._size > len(self._room):
                _resize(self._object, capacity := self._size + self._size // 8)
                self._map(capacity)
            if len(piece) < _WORTH_DROPPING_THE_GIL:
                self._room[start : self._size] = piece
            else:
                np.frombuffer(self._room, np.uint8, len(piece), start)[:] = np.frombuffer(piece, np.uint8)

    def finish(self) -> bytes:
        del self._room
        _resize(self._object, self._size)
        result: bytes = ctypes.cast(self._object, ctypes.py_object).value
        return result

    def __del__(self, release: Any = _release) -> None:
        release(self._object)


def _ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Do what NumPy does for its large arrays: faults on small pages cost more than the copy that causes them."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        start = address - address % mmap.PAGESIZE
        _madvise()(start, nbytes + address - start, mmap.MADV_HUGEPAGE)


@functools.cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )

"""Buffers that save a copy or a page fault, and the limit on how much a frame may claim."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
import threading
from typing import Any

import numpy as np

from tensorzip import arguments
from tensorzip.dtypes import Array
from tensorzip.errors import LimitError

_MAX_KEPT_SCRATCH = 16 << 20
_HUGE_PAGE = 2 << 20
_per_thread = threading.local()


def scratch(nbytes: int) -> Array:
    """Bytes that are this thread's until its next call. Reusing them keeps them in cache."""
    kept: Array | None = getattr(_per_thread, "scratch", None)
    if kept is None or len(kept) < nbytes:
        kept = np.empty(nbytes, np.uint8)
        if nbytes <= _MAX_KEPT_SCRATCH:
            _per_thread.scratch = kept
    return kept[:nbytes]


def check_claim(nbytes: int, max_bytes: int | None) -> None:
    """Refuse data that says it decodes to more than the caller allows, or than this machine has."""
    limit = _machine_memory() if max_bytes is None else arguments.integer("max_bytes", max_bytes, 0)
    if nbytes > limit:
        which = "this machine's memory; pass max_bytes to allow more" if max_bytes is None else "max_bytes"
        raise LimitError(f"the data decodes to {nbytes:,} bytes, over the limit of {limit:,} ({which})")


@functools.cache
def _machine_memory() -> int:
    if sys.platform == "win32":
        kibibytes = ctypes.c_ulonglong()
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kibibytes))
        return kibibytes.value * 1024 if known else sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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
        self._object.value = _new_bytes(None, max(capacity, 2))  # Shorter ones are shared by the interpreter.
        self._size = 0
        self._map(max(capacity, 2))

    def _map(self, capacity: int) -> None:
        address = _contents(self._object)
        self._room = np.frombuffer(_writable(address, capacity, _PYBUF_WRITE), np.uint8)
        if capacity >= 2 * _HUGE_PAGE:
            _ask_for_huge_pages(address, capacity)

    def write(self, piece: Any) -> None:
        source = np.frombuffer(piece, np.uint8)
        end = self._size + len(source)
        if end > len(self._room):
            capacity = end + end // 8
            _resize(self._object, capacity)
            self._map(capacity)
        self._room[self._size : end] = source  # NumPy copies without the GIL.
        self._size = end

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

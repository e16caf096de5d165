"""Builds the reader in c/ for the tests, and calls it. A test that needs it skips if it cannot be built here."""

import ctypes
import enum
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

HELPERS = Path(__file__).parent
SOURCE = HELPERS.parents[1] / "c"
COMPILER = os.environ.get("CC", "cc")
LIBRARIES = ["-lzstd", "-lz", "-lm"]
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"

Status = enum.IntEnum("Status", "OK CORRUPT UNKNOWN FRACTAL PLUG_IN DELTA OVER_LIMIT NO_MEMORY", start=0)
Tracer = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class RefusedError(AssertionError):
    def __init__(self, status):
        super().__init__(status.name)
        self.status = status


def _succeed(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def _skip_unless_buildable(flags):
    if not (shutil.which(COMPILER) and shutil.which("make")):
        pytest.skip("the C reader needs a C compiler and make")
    probe = b"#include <zlib.h>\n#include <zstd.h>\nint main(void) { return 0; }"
    command = [COMPILER, *flags.split(), "-xc", "-", *LIBRARIES, "-o", os.devnull]
    if subprocess.run(command, input=probe, capture_output=True).returncode:
        pytest.skip(f"the C reader needs libzstd and zlib with their headers, and a compiler that takes {flags}")


@functools.cache
def _build(flags, helper=None, *link_flags):
    """A folder under c/build, in which a helper's source is linked as `helper`. Parallel tests share it."""
    _skip_unless_buildable(flags)
    sources = sorted([SOURCE / "Makefile", *SOURCE.glob("**/*.[ch]"), *HELPERS.glob("*.c")])
    digest = hashlib.sha256(b"".join([f"{COMPILER} {flags}".encode(), *map(Path.read_bytes, sources)])).hexdigest()
    folder = SOURCE / "build" / "tests" / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    library, linked = folder / "libtensorzip.a", folder / "helper"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _succeed("make", "-C", SOURCE, f"BUILD={folder}", f"CFLAGS={flags}", library if helper else "all")
        if helper and not linked.exists():
            inputs = [HELPERS / helper, *folder.glob("*.o"), *LIBRARIES]
            _succeed(COMPILER, *flags.split(), *link_flags, "-I", SOURCE, *inputs, "-o", linked)
    return folder


def products():
    """The folder of all that `make -C c` builds."""
    return _build("-O3")


def sanitized_driver():
    return _build(f"-O0 {SANITIZERS}", "c_driver.c") / "helper"


@functools.cache
def _library():
    library = ctypes.CDLL(_build("-O3 -DTZ_TRACE -fvisibility=default", "c_hooks.c", "-shared", "-fPIC") / "helper")
    buffers = [ctypes.c_char_p, ctypes.c_size_t] * 2
    library.tz_decode.argtypes = [*buffers, ctypes.c_size_t]
    library.read_run.argtypes, library.read_run.restype = buffers, ctypes.c_size_t
    return library


def _call(name, seen, *arguments):
    def note(text):
        kind, part = text.decode().split(" ", 1)
        seen.add((kind, int(part) if part.isdigit() else part))

    tracer = Tracer(note)
    ctypes.c_void_p.in_dll(_library(), "on_trace").value = ctypes.cast(tracer, ctypes.c_void_p).value
    return getattr(_library(), name)(*arguments)


def decode(frame, size, seen=None, memory_limit=2**30):
    """A frame's `size` bytes. The set `seen` gets the parts of the format that the reader met."""
    out = ctypes.create_string_buffer(size)
    if status := _call("tz_decode", set() if seen is None else seen, frame, len(frame), out, size, memory_limit):
        raise RefusedError(Status(status))
    return out.raw


def read_run(data, n, seen):
    """The n symbols of the mode and run at the start of `data`, and the bytes that these took."""
    symbols = ctypes.create_string_buffer(n)
    size = _call("read_run", seen, data, len(data), symbols, n)
    assert size
    return symbols.raw, size

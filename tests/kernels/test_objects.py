"""The wrapper around a kernel, and object code for this machine and for others."""

import ctypes
import re
import struct
import sys
from unittest.mock import Mock

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import PACKAGE

from tensorzip.codecs.prediction import difference
from tensorzip.kernels import warmup
from tensorzip.kernels.compiler import objects
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import Pointer, cast, copy, fill, stack
from tensorzip.kernels.runtime import linker, sources, store, targets
from tensorzip.kernels.runtime.overloads import itemsize

C_LIBRARY = {"memcpy", "memmove", "memset", "log2", "pow"}
EM_AARCH64, LC_SYMTAB = 183, 2
ARM = targets.Target("aarch64-unknown-linux-gnu", "generic", "")


def undefined_symbols(elf):
    """Of a 64-bit ELF object. One that the linker cannot find would end the process."""
    [table], [count] = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + 64 * number) for number in range(count)]
    [(start, size, link)] = [section[1:] for section in sections if section[0] == 2]
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + size])
    return {
        re.match(rb"[^\0]*", elf[sections[link][1] + name :])[0].decode() for name, at in symbols if name and not at
    }


def undefined_symbols_of_mach_o(code):
    """Without the underscore that the format puts before a C name."""
    at = 32
    while (command := struct.unpack_from("<6I", code, at))[0] != LC_SYMTAB:
        at += command[1]
    table, count, names = command[2:5]
    symbols = struct.iter_unpack("<IxB10x", code[table : table + 16 * count])
    return {re.match(rb"_([^\0]*)", code[names + name :])[1].decode() for name, section in symbols if not section}


@kernel(out="u8")
def fill_with_a_large_stack(out: Pointer, start: int) -> None:
    room = stack(100_000, out)
    copy(out, room, len(out))
    fill(out, 0)
    for i in range(start):
        cast(out, np.uint32)[i] = 0x0102_0304
    out[start] = room[start]


def test_every_kernel_is_built_and_its_overloads_can_be_told_apart():
    sources = [path.read_text() for path in PACKAGE.rglob("*.py") if path.parent.name != "cuda"]
    overloads = warmup.overloads_for(targets.baseline())
    assert len({each.kernel for each in overloads}) == len(re.findall(r"^ *@[\w.]*kernel\b", "".join(sources), re.M))
    sizes = {(each.kernel, *map(itemsize, each.parameters)) for each in overloads}
    assert len(sizes) == len({each.name for each in overloads}) == len(overloads)


def test_the_prebuilt_code_needs_only_python_and_the_c_library():
    for overload in warmup.overloads_for(targets.baseline()):
        assert undefined_symbols(store.prebuilt(overload).read()) <= {*C_LIBRARY, *linker.PYTHON_SYMBOLS}, overload


@pytest.mark.slow
def test_every_kernel_compiles_for_arm():
    """A kernel's overloads differ only in their types, and all of them would take two minutes."""
    for overload in {each.kernel: each for each in warmup.overloads_for(ARM)}.values():
        code = warmup.build(overload, ARM)
        assert code[18] == EM_AARCH64
        assert undefined_symbols(code) <= {*C_LIBRARY, *linker.PYTHON_SYMBOLS}, overload


@pytest.mark.parametrize(
    ("system", "triple", "read"),
    [
        ("darwin", "arm64-apple-darwin23.0.0", undefined_symbols_of_mach_o),
        ("darwin", "x86_64-apple-darwin23.0.0", undefined_symbols_of_mach_o),
        ("win32", "x86_64-pc-windows-msvc-elf", undefined_symbols),  # llvmlite's JIT uses ELF there.
    ],
)
def test_the_linker_supplies_what_other_systems_need(system, triple, read, monkeypatch):
    [overload] = fill_with_a_large_stack.overloads
    needed = read(warmup.build(overload, targets.Target(triple, "generic", ""))) - C_LIBRARY
    assert needed - set(linker.PYTHON_SYMBOLS), "this kernel no longer needs anything of the system"

    supplied, library = {}, ctypes.CDLL(None)
    monkeypatch.setattr(library, "_FuncPtr", lambda name: ctypes.CFUNCTYPE(None)(lambda: None))  # It has any name.
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(ctypes, "CDLL", lambda path: library)
        patch.setattr(llvm, "add_symbol", supplied.__setitem__)
        linker._engine.__wrapped__()
    assert needed <= set(supplied)


def test_the_build_cache_spares_what_was_made_from_the_same_sources(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORZIP_BUILD_CACHE", str(tmp_path))
    for stage in "lower", "emit":
        monkeypatch.setattr(objects, stage, Mock(wraps=getattr(objects, stage)))

    def stages_so_far(target):
        assert warmup.build(difference.forward.overloads[0], target).startswith(b"\x7fELF")
        return objects.lower.call_count, objects.emit.call_count

    x86 = targets.Target("x86_64-unknown-linux-gnu", "generic", "")
    assert [stages_so_far(each) for each in (x86, x86, ARM, x86)] == [(1, 1), (1, 1), (1, 2), (1, 2)]
    assert stages_so_far(x86.with_features("+avx2")) == (1, 3)
    monkeypatch.setattr(sources, "digest", lambda module: b"other sources")
    assert stages_so_far(ARM) == (2, 4)
    monkeypatch.setattr("numba.__version__", "another")
    assert stages_so_far(ARM) == (3, 5)


def test_each_call_finds_its_overload_and_keeps_nothing():
    for dtype in ["u8", "u1", "u4", "u2"] * 2:
        values, out = np.array([5, 4, 9], dtype), np.empty(3, dtype)
        before = sys.getrefcount(values)
        assert difference.forward(values, out, np.int64(3), True) is None
        assert (out.tolist(), sys.getrefcount(values)) == ([5, np.iinfo(dtype).max, 5], before)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((np.zeros(4, "u1"), np.zeros(4, "u2"), 4, 1), TypeError),
        ((np.zeros(4, "u1"), np.zeros(4, "u1"), 4), TypeError),
        ((np.zeros(4, "u1"), np.zeros(4, "u1"), 4.0, 1), TypeError),
        ((np.zeros(4, "u1"), None, 4, 1), TypeError),
        ((np.zeros(4, "u1"), np.zeros(8, "u1")[::2], 4, 1), ValueError),
    ],
)
def test_arguments_that_do_not_fit(arguments, error):
    with pytest.raises(error):
        difference.forward(*arguments)

"""The wrapper around a kernel, and object code for this machine and for ARM."""

import re
import struct
import sys

import numpy as np
import pytest
from support import PACKAGE

from tensorzip.codecs.prediction import difference
from tensorzip.kernels import warmup
from tensorzip.kernels.runtime import linker, store, targets
from tensorzip.kernels.runtime.overloads import itemsize

C_LIBRARY = {"memcpy", "memmove", "memset", "log2", "pow"}
EM_AARCH64 = 183


def undefined_symbols(elf):
    """Of a 64-bit ELF object. One that the linker cannot find would end the process."""
    [table], [count] = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + 64 * number) for number in range(count)]
    [(start, size, link)] = [section[1:] for section in sections if section[0] == 2]
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + size])
    return {
        re.match(rb"[^\0]*", elf[sections[link][1] + name :])[0].decode() for name, at in symbols if name and not at
    }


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
    from tensorzip.kernels.compiler import objects

    arm = targets.Target("aarch64-unknown-linux-gnu", "generic", "")
    for overload in warmup.overloads_for(arm):
        code = objects.build(warmup.kernel_of(overload).numba_type, overload, arm)
        assert code[18] == EM_AARCH64
        assert undefined_symbols(code) <= {*C_LIBRARY, *linker.PYTHON_SYMBOLS}, overload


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

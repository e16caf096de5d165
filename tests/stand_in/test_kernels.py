import gc
import math
import sys
import weakref
from types import SimpleNamespace

import check_gpu
import emulator
import numpy as np
import pytest
from cuda_support import cuda_kernels
from numba import cuda
from numba.cuda.cudadrv import driver as api
from support import assert_same, noise

import tensorzip as tz
from tensorzip.codecs.prediction.cuda import difference
from tensorzip.kernels.cuda import cache, support
from tensorzip.kernels.runtime import store


def test_the_script_agrees_on_every_kernel_in_full_warps(thread_order, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check_gpu.py", "--small"])
    emulator.launches.clear()
    assert check_gpu.main() == 0, capsys.readouterr().out
    assert {name for name, _, _ in emulator.launches} == cuda_kernels()
    narrow = {name for name, blocks, threads in emulator.launches if math.prod(threads) < 32 and math.prod(blocks) > 1}
    assert narrow <= {"tensorzip.pictures.palettes.cuda.neuquant._train"}  # It has a thread for each colour.


@pytest.mark.parametrize("shape", [(1000, 17, 1), (90, 41, 3), (7, 19, 35), (3, 5000, 2)])
def test_short_rows_share_a_block(shape, thread_order):
    array = noise(shape, "u2")
    assert_same(tz.inverse_sub_filter(cuda.to_device(array), 1).copy_to_host(), array.cumsum(1, "u2"))
    assert math.prod(emulator.launches[-1].threads) >= 32


def test_the_stand_in_notices_unsound_barriers():
    @cuda.jit
    def leaves_early(out):
        if cuda.threadIdx.x:
            cuda.syncthreads()
            out[0] = 1

    @cuda.jit
    def diverges(out):
        if cuda.threadIdx.x:
            cuda.syncthreads()
            out[0] = 1
        else:
            out[0] = 2
            cuda.syncthreads()

    for kernel, fault in (leaves_early, "early_exits"), (diverges, "divergent_barriers"):
        kernel[128, 32](cuda.device_array(1, "u1"))
        assert emulator.variable(fault).value
        emulator.variable(fault).value = 0


def foreign(array):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, memory=array)


@pytest.mark.parametrize("wrap", [lambda array: array[1:], foreign], ids=["numba", "unknown"])
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_the_device_that_owns_an_array_gets_the_work_and_the_result(wrap, backend, monkeypatch):
    ordinal = api.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    with cuda.gpus[1]:
        array = wrap(cuda.to_device(noise(99)))
    if wrap is foreign:  # The stand-in lacks this call.
        owners = {(ordinal, array.__cuda_array_interface__["data"][0]): 1}
        monkeypatch.setattr(api.driver, "cuPointerGetAttribute", lambda *key: owners[key])
    assert tz.sub_filter(array, backend=backend).gpu_data.context.device.id == 1
    assert backend == "cpu" or emulator.variable("last_device").value == 1
    assert cuda.get_current_device().id == 0


@pytest.mark.parametrize("wrap", [lambda array: array, foreign], ids=["numba", "unknown"])
def test_a_result_keeps_its_stream_and_then_lets_it_go(wrap):
    stream = cuda.stream()
    result, alive = tz.sub_filter(tz.sub_filter(wrap(cuda.to_device(noise(99), stream=stream)))), weakref.ref(stream)
    del stream
    gc.collect()
    assert int(alive()) == int(result.stream)
    del result
    gc.collect()
    assert alive() is None


def test_compiled_kernels_are_kept_until_they_are_damaged_or_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "cache_folders", lambda: [tmp_path])

    def compiles():
        kernel, out = support.kernel(difference._scan_columns.py_func), cuda.device_array(3, "u1")
        kernel[128, 32](cuda.to_device(np.ones(3, "u1")), out, 3, 1)
        assert out.copy_to_host().tolist() == [1, 2, 3]
        return bool(kernel.stats.cache_misses)

    assert [compiles(), compiles()] == [True, False]
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert compiles()
    monkeypatch.setattr(cache, "_digest", lambda: b"other sources")
    monkeypatch.setattr(store, "writable_folder", lambda: None)
    assert compiles()

import io
import re
from pathlib import Path

import libraries
import numpy as np
import pytest
import torch
from libraries import CudaTensor, CupyArray, Foreign
from numba import cuda
from support import assert_same, noise, weights

import tensorzip as tz
from tensorzip.backend.gpu import Gpu, Resident

NUMBA = type(cuda.device_array(0))
# How to put an array on the GPU, the kind that comes back, and how to read that.
KINDS = {
    "torch": (lambda array: torch.from_numpy(array).as_subclass(CudaTensor), CudaTensor, torch.Tensor.numpy),
    "cupy": (CupyArray, CupyArray, CupyArray.get),
    "unknown": (Foreign, NUMBA, NUMBA.copy_to_host),
}


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    libraries.install(monkeypatch)


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def test_work_is_in_place_on_the_callers_stream(kind, monkeypatch):
    put, returned, get = kind
    array, seen, launch = noise((5, 7), "i2"), [], Gpu.launch
    tz.sub_filter(put(array), backend="cuda")  # The self-check comes first.

    def record(gpu, kernel, blocks, threads, words, *rest):
        seen.append((gpu.stream.handle, words.ctypes.data))
        launch(gpu, kernel, blocks, threads, words, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "launch", record)
        patch.setattr(Resident, "download", None)
        found = tz.sub_filter(put(array), backend="cuda")
    assert seen == [(libraries.STREAM, array.ctypes.data)]
    assert type(found) is returned
    assert_same(get(found), tz.sub_filter(array))


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_strided_arrays(kind, backend):
    put, _, get = kind
    array = noise((6, 8), "i4")[1::2, :5].T
    assert_same(get(tz.sub_filter(put(array), backend=backend)), tz.sub_filter(array))
    assert tz.compress(put(array)) == tz.compress(array)


def test_negative_strides():
    array = noise((6, 8), "i4")[::-1, ::-3]
    assert_same(tz.decompress(tz.compress(Foreign(array))), array)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_decompressing_into_and_back_to_each_kind(kind, backend):
    put, returned, get = kind
    array, memory = weights(701), np.zeros(701, "f4")
    out = put(memory)
    assert tz.decompress(tz.compress(array, codec="planes"), out=out, backend=backend) is out
    assert_same(memory, array)
    found = tz.CompressedTensor(put(array), backend=backend).decompress()
    assert type(found) is returned
    assert_same(get(found), array)


def test_a_step_with_no_kernel_comes_back_as_the_same_kind(kind):
    put, returned, get = kind
    found = tz.prune_weights(put(weights(9)), 0.5, backend="cuda")
    assert type(found) is returned
    assert_same(get(found), tz.prune_weights(weights(9), 0.5))


def test_bfloat16_which_the_interface_cannot_name():
    tensor = torch.from_numpy(weights(701)).bfloat16()
    found = tz.CompressedTensor(tensor.as_subclass(CudaTensor), codec="planes", backend="cuda").decompress()
    assert (type(found), found.dtype) == (CudaTensor, torch.bfloat16)
    assert torch.equal(found, tensor)


def test_compressed_bytes_on_the_gpu():
    data = np.frombuffer(tz.compress(weights(9)), "u1")
    assert_same(tz.decompress(Foreign(data)), weights(9))


def test_refusals():
    masked, frozen = Foreign(np.zeros(3)), np.zeros(3)
    masked.__cuda_array_interface__["mask"] = Foreign(np.ones(3, bool))
    frozen.flags.writeable = False
    with pytest.raises(TypeError, match="mask"):
        tz.compress(masked)
    with pytest.raises(ValueError, match="read-only"):
        tz.decompress(tz.compress(frozen), out=Foreign(frozen))


def test_the_example_in_the_manual(monkeypatch):
    monkeypatch.setenv("TENSORZIP_BACKEND", "cuda")
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert torch.equal(names["weight"], tz.decompress(names["data"], framework="torch", backend="cpu"))


def test_loading_into_tensors_on_the_gpu_and_updating_them(kind):
    put = kind[0]
    old = {"a": weights((40, 50)), "b": weights((40, 50))[::-1] * 2, "c": weights(900) + 1}
    new = {"a": old["b"].copy(), "b": old["a"].copy(), "c": old["c"].copy()}
    for tensor in new.values():
        tensor.flat[7] = 0
    memory = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in old.items()}
    live = {name: put(tensor) for name, tensor in memory.items()}
    tz.save(whole := io.BytesIO(), old)
    tz.save(patch := io.BytesIO(), new, base=old)
    tz.load(whole, out=live, backend="cpu")
    tz.load(patch, base=live, out=live)
    with pytest.raises(tz.TensorzipError, match="the base differs"):
        tz.load(patch, base=live, out=live)
    for name, tensor in new.items():
        assert_same(memory[name], tensor)

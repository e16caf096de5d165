"""`device=`, with a torch whose "GPU" tensors are in the stand-in's memory."""

import ctypes
import io
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from numba import cuda
from safetensors.torch import save_file
from support import assert_same, noise, weights

import tensorzip as tz
from tensorzip import backend as backends
from tensorzip.arrays.torch_tensors import to_torch
from tensorzip.backend.gpu import stage
from tensorzip.codecs.weights.on_gpu import JOB, Batch
from tensorzip.tensor import decoding, staging

MODEL = {f"layer{n}": weights((70 + n, 130), dtype, seed=n) for n, dtype in enumerate(["bfloat16", "f4", "f2"] * 3)}


class CudaTensor(torch.Tensor):
    is_cuda, is_cpu, device = True, False, torch.device("cuda:0")


def on_gpu(shape, dtype=None, device=None):
    if device == torch.device("cpu"):
        return torch.zeros(shape)
    array = cuda.device_array(max(nbytes := math.prod(shape) * dtype.itemsize, 8), "u1")
    memory = (ctypes.c_char * len(array)).from_address(array.__cuda_array_interface__["data"][0])
    memory.owner = array
    return torch.frombuffer(memory, dtype=torch.uint8)[:nbytes].view(dtype).reshape(shape).as_subclass(CudaTensor)


@pytest.fixture(autouse=True)
def torch_with_a_gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "empty", on_gpu)
    monkeypatch.setattr(torch.Tensor, "to", lambda self, to: self if to == "cpu" else self.as_subclass(CudaTensor))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda number: type("Stream", (), {"cuda_stream": 0}))
    assert backends.distrust(JOB, 0) is None  # The self-check comes first.


@pytest.fixture
def events(monkeypatch):
    """What is read, sent and waited for, in order."""
    seen = []

    def note(owner, name, describe):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (seen.append(describe(*given)), call(*given))[1])

    note(staging, "_read", lambda *given: "read")
    note(stage.Stage, "send", lambda on, gpu, data, rows: len(data) if np.shares_memory(data, on.rooms) else "pageable")
    note(Batch, "refused", lambda batch: "wait")
    return seen


def assert_placed(found, expected):
    assert list(found) == list(expected)
    for name, tensor in found.items():
        assert (type(tensor), tensor.dtype) == (CudaTensor, to_torch(expected[name]).dtype)
        assert torch.equal(tensor, to_torch(expected[name]))


def test_a_model_crosses_the_bus_compressed_in_one_pinned_copy(events, thread_order, monkeypatch, tmp_path):
    tz.save("model.tzip", MODEL)
    monkeypatch.setattr(decoding, "perform", None)
    assert_placed(tz.load("model.tzip", device="cuda"), MODEL)
    assert events[::2] == ["read", "wait"]
    assert len(events) == 3
    assert events[1] < (tmp_path / "model.tzip").stat().st_size


def test_the_file_is_read_while_the_last_batch_decodes(events, monkeypatch):
    tz.save("model.tzip", MODEL)
    monkeypatch.setattr(stage, "ROWS", 3)
    assert_placed(tz.load("model.tzip", device=0), MODEL)
    order = " ".join(each if isinstance(each, str) else "send" for each in events)
    assert order == "read send read wait send read wait send wait"


def test_host_memory_stays_flat():
    tz.save("model.tzip", {str(n): weights(1 << 20, "bfloat16", seed=n) for n in range(4)})
    tz.load("model.tzip", device="cuda")
    tracemalloc.start()
    tz.load("model.tzip", device="cuda")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 19


@pytest.mark.filterwarnings("ignore:only .* matched the base")
@pytest.mark.parametrize("backend", ["auto", "cpu"])
def test_tensors_that_are_no_plain_weights(backend):
    base = {"delta": weights(5001)}
    tensors = {
        "twin": MODEL["layer0"],
        "again": MODEL["layer0"],
        "big-endian": weights(3001, ">f4"),
        "steps": np.arange(4000),
        "mask": noise(77) > 99,
        "empty": np.zeros((0, 3), "f4"),
        "scalar": np.array(1.5),
        "tiles": weights((90, 90)),
        "slices": weights((3, 5, 1000)),
        "delta": base["delta"] * np.float32(1.0001),
    }
    tz.save("odd.tzip", tensors, base=base, chunks={"tiles": (50, 50), "slices": (1, 2, -1)})
    assert_placed(found := tz.load("odd.tzip", base=base, device="cuda", backend=backend), tensors)
    assert found["twin"].data_ptr() != found["again"].data_ptr()
    with tz.open("odd.tzip", base=base, device="cuda", backend=backend) as archive:
        assert_placed({name: tensor.decompress() for name, tensor in archive.items()}, tensors)
        assert_placed({"": archive["tiles"][3:7]}, {"": tensors["tiles"][3:7]})


def test_an_open_archive_keeps_its_device_through_a_pickle():
    tz.save("model.tzip", MODEL)
    with tz.open("model.tzip", device="cuda") as archive, pickle.loads(pickle.dumps(archive)) as copy:
        assert_placed({name: copy[name].decompress() for name in copy}, MODEL)


def test_packed_folders_and_other_peoples_files(events, tmp_path):
    (tmp_path / "model").mkdir()
    save_file({name: to_torch(array) for name, array in MODEL.items()}, "model/model.safetensors")
    expected = tz.load("model")
    assert_placed(tz.load("model/model.safetensors", device="cuda"), expected)
    assert events == []
    assert_placed(tz.load(tz.compress_file("model"), device="cuda"), expected)
    assert 0.6 < events[1] / sum(array.nbytes for array in MODEL.values()) < 0.9
    np.save("turned.npy", turned := np.asfortranarray(MODEL["layer1"]))
    assert torch.equal(*tz.load(tz.compress_file("turned.npy"), device="cuda").values(), to_torch(turned))


def test_a_state_leaves_on_the_host_what_came_from_there():
    weight = to_torch(MODEL["layer1"])
    state = {
        "rng": torch.get_rng_state(),
        "array": noise(9),
        "model": [weight.as_subclass(CudaTensor)],
        "copy": weight + 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorzip.archive.states.state_tree._is_tensor", lambda value: True)  # It takes no subclass.
        tz.save_state("state.tzip", state)
    found = tz.load_state("state.tzip", device="cuda")
    assert [type(found[key]) for key in ("rng", "array", "copy")] == [torch.Tensor, np.ndarray, torch.Tensor]
    assert_same(found["array"], state["array"])
    assert torch.equal(found["copy"], weight)
    assert_placed({"": found["model"][0]}, {"": MODEL["layer1"]})
    assert type(tz.load_state("state.tzip", device="cpu")["model"][0]) is torch.Tensor


def test_damage_names_its_tensor():
    tz.save(file := io.BytesIO(), MODEL)
    file.getbuffer()[20_000] ^= 1
    with pytest.raises(tz.CorruptDataError, match=r"'layer1'.*checksum"):
        tz.load(io.BytesIO(file.getvalue()), device="cuda")


def test_refusals():
    tz.save("text.tzip", {"text": np.array(["a"])})
    with pytest.raises(tz.BackendError, match="the last GPU here is number 1"):
        tz.load("text.tzip", device="cuda:2")
    with pytest.raises(TypeError, match="cannot hold dtype"):
        tz.load("text.tzip", device="cuda")

"""The choice of a backend where a GPU is absent or unusable. tests/simulated has the rest."""

import os
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_python

import tensorzip as tz
from tensorzip import backend
from tensorzip.backend.gpu import driver
from tensorzip.cli import main

JOB = backend.Job("k-means", lambda gpu: True)
CALLS = [
    lambda **options: tz.compress([1], **options),
    lambda **options: tz.decompress(tz.compress([1]), **options),
    lambda **options: tz.sub_filter([], **options),
    lambda **options: tz.CompressedTensor([1], **options),
    lambda **options: tz.CompressedTensor.from_bytes(tz.compress([1]), **options),
    lambda **options: tz.quantize(np.zeros((9, 9), "u1"), **options),
    lambda **options: tz.fractal.block_average(np.zeros((2, 2), "u1"), **options),
    lambda **options: tz.bin_weights([1], 1, **options),
]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Set what cuInit returns, or None for no driver; and whether there is a GPU's device file, and numba-cuda."""

    def arrange(status, has_device=False, has_extra=True, version=13000):
        def load(name):
            if status is None:
                raise OSError(f"{name}: cannot open shared object file")
            return SimpleNamespace(
                cuInit=lambda flags: status, cuDriverGetVersion=lambda to: to.__setitem__(0, version)
            )

        monkeypatch.setattr(driver, "_library", lambda: load("libcuda.so.1"))
        monkeypatch.setattr(driver, "_installed_cuda", lambda: 13)
        monkeypatch.setattr(driver, "_DEVICE_FILE", tmp_path if has_device else tmp_path / "absent")
        monkeypatch.setattr(driver, "find_spec", lambda name: has_extra)

    monkeypatch.setattr(backend.choice, "_reported", set())
    driver._probe.cache_clear()
    yield arrange
    driver._probe.cache_clear()


def warnings_from_heavy_work():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert backend.run(JOB, "auto", None, 1e18, lambda gpu: "gpu", lambda: "cpu") == "cpu"
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("state", "reason", "is_fault"),
    [
        ((None,), "no NVIDIA driver", False),
        ((100,), "sees no GPU", False),
        ((0, True, False), "CUDA 13.0, and needs the cuda13 extra", False),
        ((0, True, False, 12040), "CUDA 12.4, and needs the cuda12 extra", False),
        ((0, True, True, 12080), "CUDA 13 are installed, but the driver is for CUDA 12.8", True),
        ((0, True, False, 11080), "too old", False),
        ((None, True), "driver does not load", True),
        ((803,), "CUDA error 803", True),
        ((3,), "forked after CUDA had started", True),
    ],
)
def test_a_gpu_that_is_absent_or_broken(machine, capsys, state, reason, is_fault):
    machine(*state)
    assert [reason in message for message in warnings_from_heavy_work()] == [True] * is_fault
    for call in CALLS:
        with pytest.raises(tz.BackendError, match=reason):
            call(backend="cuda")
    assert main(["backends"]) == 0
    assert reason in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_was_forked_after_cuda_started(machine):
    machine(0)
    assert backend.check("cuda") == "cuda"
    if not (child := os.fork()):
        try:
            with pytest.raises(tz.BackendError, match="forked"):
                backend.check("cuda")
            os._exit(["forked" in message for message in warnings_from_heavy_work()] != [True])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert backend.check("cuda") == "cuda"


def test_light_work_does_not_start_cuda(monkeypatch):
    monkeypatch.setattr(driver, "_probe", None)
    assert all(call() is not None for call in CALLS)


def test_without_a_gpu_nothing_of_cuda_is_imported():
    code = """
        import sys
        from tensorzip import backend
        chosen = backend.run(backend.Job("k-means", None), "auto", None, 1e18, None, lambda: "cpu")
        print(chosen, "numba" in sys.modules)
    """
    assert run_python(code, CUDA_VISIBLE_DEVICES="") == "cpu False"


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("TENSORZIP_BACKEND", "gpu")
    with pytest.raises(ValueError, match="TENSORZIP_BACKEND"):
        tz.compress([1])

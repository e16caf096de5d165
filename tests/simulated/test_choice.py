"""The choice of a backend on a machine with a GPU, which the simulator plays."""

import warnings

import numpy as np
import pytest
from numba import cuda
from support import assert_same, noise, sub_filter_oracle

import tensorzip as tz
from tensorzip import backend
from tensorzip.backend.gpu import Gpu, Place, driver
from tensorzip.cli import main
from tensorzip.codecs.prediction import sub_filter
from tensorzip.codecs.prediction.cuda import difference as twin

ARRAY = noise((3, 5))
EXPECTED = sub_filter_oracle(ARRAY, 1)


@pytest.fixture
def gpu(monkeypatch):
    assert driver.problem() is None
    monkeypatch.setattr(driver, "is_simulated", lambda: False)
    monkeypatch.setattr(backend.choice, "_reported", set())
    monkeypatch.setattr(
        backend.choice, "_self_check", backend.choice.functools.cache(backend.choice._self_check.__wrapped__)
    )


def runs_on_the_gpu(launches, array, **options):
    tz.sub_filter(array, **options)  # Any self-check comes first.
    before, found = len(launches), tz.sub_filter(array, **options)
    assert type(found) is type(array)
    assert_same(found if isinstance(found, np.ndarray) else found.copy_to_host(), EXPECTED)
    return len(launches) > before


def test_auto_never_picks_the_simulator(launches, monkeypatch):
    monkeypatch.setitem(backend.THRESHOLDS, "Sub filter", (0, "bytes"))
    assert not runs_on_the_gpu(launches, cuda.to_device(ARRAY))
    assert not runs_on_the_gpu(launches, ARRAY)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("variable", "argument", "is_on_gpu", "threshold", "expected"),
    [
        ("", "auto", True, backend.NEVER, True),
        ("", "auto", False, 16, False),
        ("", "auto", False, 15, True),
        ("", "cpu", True, 0, False),
        ("", "cuda", False, backend.NEVER, True),
        ("cuda", "auto", False, backend.NEVER, True),
        ("cpu", "auto", True, 0, False),
        ("cpu", "cuda", False, backend.NEVER, True),
    ],
)
def test_the_choice(gpu, launches, monkeypatch, variable, argument, is_on_gpu, threshold, expected):
    monkeypatch.setenv("TENSORZIP_BACKEND", variable)
    monkeypatch.setitem(backend.THRESHOLDS, "Sub filter", (threshold, "bytes"))
    monkeypatch.setattr(sub_filter, "JOB", sub_filter.JOB._replace(agrees=lambda gpu: True))
    assert runs_on_the_gpu(launches, cuda.to_device(ARRAY) if is_on_gpu else ARRAY, backend=argument) == expected


def test_a_kernel_is_checked_once_and_before_it_is_used(gpu, launches, monkeypatch):
    checks, before = [], len(launches)
    monkeypatch.setattr(sub_filter, "JOB", sub_filter.JOB._replace(agrees=lambda gpu: not checks.append(len(launches))))
    assert runs_on_the_gpu(launches, cuda.to_device(ARRAY))
    assert checks == [before]


def fail(error):
    def failing(*arguments):
        raise error

    return failing


def assert_falls_back(reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same(tz.sub_filter(cuda.to_device(ARRAY)).copy_to_host(), EXPECTED)
    assert [reason in str(warning.message) for warning in caught] == [True]
    with pytest.raises(tz.BackendError, match=reason):
        tz.sub_filter(ARRAY, backend="cuda")


def test_a_kernel_that_is_wrong(gpu, monkeypatch):
    monkeypatch.setattr(twin, "forward", twin.inverse)
    assert_falls_back("Sub filter gives wrong results")


def test_a_kernel_that_does_not_compile(gpu, monkeypatch):
    monkeypatch.setattr(Gpu, "launch", fail(TypeError("libnvvm is too old")))
    assert_falls_back("libnvvm is too old")


@pytest.mark.parametrize("is_checked", [False, True])
def test_memory_that_runs_out_for_a_while(gpu, launches, monkeypatch, is_checked):
    if is_checked:
        assert runs_on_the_gpu(launches, cuda.to_device(ARRAY))
    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "result", fail(RuntimeError("Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")))
        assert_falls_back("OUT_OF_MEMORY")
    assert runs_on_the_gpu(launches, cuda.to_device(ARRAY))


@pytest.mark.parametrize("is_fault", [False, True])
def test_data_on_a_gpu_that_cannot_be_used(gpu, monkeypatch, is_fault):
    monkeypatch.setattr(driver, "problem", lambda: driver.Problem("of the weather", is_fault))
    assert_falls_back("of the weather")


def test_the_device_of_the_data_is_checked_and_used(gpu, monkeypatch):
    entered = []
    monkeypatch.setattr(type(cuda.gpus), "__getitem__", lambda gpus, number: (entered.append(number), gpus.lst[0])[1])
    job = backend.Job("Sub filter", lambda gpu: True)
    assert backend.run(job, "auto", Place(number=3), 0, lambda gpu: "gpu", lambda: "cpu") == "gpu"
    assert entered == [3, 3]


def test_the_command_tries_every_job(capsys):
    assert main(["backends"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("cuda") and "simulator" in line for line in lines)
    assert all(any(line.startswith(name) and " works " in line for line in lines) for name in backend.THRESHOLDS)

"""The CUDA kernels: simulated, run on a stand-in driver, compiled for real GPUs, and run on one if it is here."""

import json
import os
import platform
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
from cuda_support import cuda_kernels

from tensorzip.backend.gpu import driver

ROOT = Path(__file__).parents[2]


def run(*arguments, **environment):
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **environment}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=1800)


@pytest.mark.slow
def test_every_kernel_runs_in_the_simulator_and_compiles_for_real_gpus(tmp_path):
    """What is compiled is a launch of each kernel that the simulator saw, with the same types."""
    pytest.importorskip("torch")
    launches, tests = tmp_path / "launches.json", ("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/simulated")
    done = run(*tests, NUMBA_ENABLE_CUDASIM="1", LAUNCHES=str(launches))
    assert done.returncode == 0, done.stdout + done.stderr

    if not any(distributions(name="nvidia-cuda-nvcc")):
        pytest.skip("the simulator passed, but the CUDA compiler is not installed")
    done = run("tests/helpers/compile_kernels.py", launches)
    assert done.returncode == 0, done.stderr
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    kernels = cuda_kernels()
    assert {(report["kernel"], report["sm"]) for report in reports} == {(k, sm) for k in kernels for sm in (75, 90)}
    assert [report for report in reports if report["spilled"] or report["doubles"]] == []


@pytest.mark.slow
def test_under_the_stand_in_driver():
    """With NUMBA_DISABLE_JIT, which must make no difference."""
    is_x86_linux = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if not (is_x86_linux and shutil.which("gcc") and find_spec("numba_cuda")):
        pytest.skip("the stand-in driver needs Linux on x86-64, gcc and the cuda extra")
    done = run("tests/stand_in", NUMBA_DISABLE_JIT="1")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_script_in_the_simulator():
    done = run("scripts/check_gpu.py", "--small", "RGB rows", NUMBA_ENABLE_CUDASIM="1")
    assert (done.returncode, done.stdout.count(" agrees ")) == (0, 2), done.stdout + done.stderr


def test_the_script_without_a_gpu():
    done = run("scripts/check_gpu.py", NUMBA_DISABLE_CUDA="1")
    assert (done.returncode, done.stderr) == (1, "backend='cuda' cannot run here: NUMBA_DISABLE_CUDA is set\n")


@pytest.mark.gpu
def test_on_a_real_gpu():
    if problem := driver.problem():
        pytest.skip(problem.reason)
    done = run("scripts/check_gpu.py", "--small")
    assert done.returncode == 0, done.stdout + done.stderr

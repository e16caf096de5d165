"""Compile each kernel that the simulator saw for real GPUs, and print what ptxas says: compile_kernels.py LAUNCHES"""

import json
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.metadata import files
from pathlib import Path

import numba
import numpy as np
from numba import cuda

ARCHITECTURES = (75, 90)


def numba_type(name):
    dtype, _, ndim = name.partition(":")
    scalar = numba.from_dtype(np.dtype(dtype))
    return numba.types.Array(scalar, int(ndim), "C") if ndim else scalar


def assemble(ptx, architecture):
    ptxas = next(file for file in files("nvidia-cuda-nvcc") if file.name == "ptxas").locate()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch=sm_{architecture}", "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    return {
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
        "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", log))),
        "shared": sum(map(int, re.findall(r"(\d+) bytes smem", log))),
    }


def compile_launch(module, name, *types):
    kernel = getattr(import_module(module), name)
    signature = numba.void(*map(numba_type, types))
    ptx, _ = cuda.compile_ptx(kernel.py_func, signature, cc=divmod(min(ARCHITECTURES), 10))
    # Numba makes a float64 of uint64 + int64, and of float32 * int. The simulator does not, so look for it here.
    doubles = len(re.findall(r"^\s*\S+\.f64\b", ptx, re.MULTILINE))
    for architecture in ARCHITECTURES:
        found = {"kernel": f"{module}.{name}", "sm": architecture, "doubles": doubles}
        print(json.dumps(found | assemble(ptx, architecture)), flush=True)


if __name__ == "__main__":
    # Of each kernel's launches, the one with the most uint64, which is the type that turns into float64.
    launches = sorted(json.loads(Path(sys.argv[1]).read_text()), key=lambda launch: str(launch).count("uint64"))
    for launch in {tuple(launch[:2]): launch for launch in launches}.values():
        compile_launch(*launch)

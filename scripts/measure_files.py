"""Measure archives and the command line: speed beside safetensors and zstd, peak memory, and growth.

    python scripts/measure_files.py model.safetensors

It needs the `safetensors` package, the `zstd` command, Linux, and 12 GB free in the temporary folder.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets safetensors return bfloat16)
import numpy as np
from safetensors.numpy import load_file

import tensorzip as tz
from tensorzip.formats import safetensors

COMMAND = [sys.executable, "-m", "tensorzip"]
PEAK_MEMORY = """
import sys
from tensorzip.cli import main
assert main(sys.argv[1:]) == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def race(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """The best seconds of each job, taken in turns."""
    best = [np.inf] * len(jobs)
    for _ in range(rounds):
        for number, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def bytes_piped(*command: object) -> int:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        return int(subprocess.check_output(["wc", "-c"], stdin=process.stdout))


def speed(model: Path, folder: Path) -> None:
    tz.save(archive := folder / "model.tzip", tz.load(model))
    ours, theirs = race(lambda: tz.load(archive, threads=2), lambda: load_file(model))
    print(f"load: {ours:.3f} s, safetensors {theirs:.3f} s, ratio {ours / theirs:.2f}")
    commands = (*COMMAND, "compress", "-T2", "-c", model), ("zstd", "-3", "-T2", "-c", model)
    sizes = [bytes_piped(*command) for command in commands]
    ours, theirs = race(lambda: bytes_piped(*commands[0]), lambda: bytes_piped(*commands[1]))
    print(f"to a pipe: {sizes[0]:,} bytes in {ours:.2f} s, zstd -3 -T2 {sizes[1]:,} bytes in {theirs:.2f} s")


def peak_memory(folder: Path) -> None:
    rng, big = np.random.default_rng(0), folder / "big.safetensors"
    block = rng.normal(0, 0.02, (1 << 13) + (1 << 16)).astype("f4")
    # Overlapping windows take no memory, and start at different places so that no two tensors are equal.
    rows = np.lib.stride_tricks.sliding_window_view(block, 1 << 16)
    with big.open("wb") as file:
        safetensors.write(file, {str(i): rows[i : i + (4096 if i == 0 else 512)] for i in range(25)}, {})
    for arguments in (("compress", big), ("decompress", f"{big}.tzip", "-o", folder / "back")):
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *map(str, arguments)]))
        took, size = time.perf_counter() - start, big.stat().st_size
        print(f"{arguments[0]} {size / 1e9:.1f} GB: {peak * 1024 / 1e6:.0f} MB, {took:.1f} s")
    subprocess.run(["cmp", big, folder / "back"], check=True)


def growth() -> None:
    for count in (10_000, 100_000):
        rows, file = np.random.default_rng(0).normal(size=(count, 64)).astype("f4"), io.BytesIO()
        start = time.perf_counter()
        tz.save(file, {f"layer.{i}.bias": row for i, row in enumerate(rows)})
        saved = time.perf_counter()
        tz.open(file)
        opened = time.perf_counter()
        tz.load(file)
        took = f"save {saved - start:.2f} s, open {opened - saved:.2f} s, load {time.perf_counter() - opened:.2f} s"
        print(f"{count:,} tensors: {took}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", choices=("speed", "memory", "growth"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "speed": lambda: speed(arguments.model.resolve(), Path(folder)),
            "memory": lambda: peak_memory(Path(folder)),
            "growth": growth,
        }
        for name, measure in parts.items():
            if arguments.only in (None, name):
                measure()


if __name__ == "__main__":
    main()

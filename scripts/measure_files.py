"""Measure archives and the command line: speed beside safetensors and zstd, peak memory, and growth.

    python scripts/measure_files.py model.safetensors

It needs Linux, the `safetensors` package, and room in the temporary folder for three times --gigabytes.
The `zstd` command is timed too if it is installed.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401 (lets safetensors return bfloat16)
import numpy as np
from safetensors.numpy import load_file

import tensorzip as tz

COMMAND = [sys.executable, "-m", "tensorzip"]
ROW_LENGTH = 1 << 16
PEAK_MEMORY = """
import sys
from tensorzip.cli import main
assert main(sys.argv[1:]) == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def race(*jobs: Callable[[], object], rounds: int) -> list[float]:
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


def speed(model: Path, folder: Path, rounds: int) -> None:
    tz.save(archive := folder / "model.tzip", tz.load(model))
    ours, theirs = race(lambda: tz.load(archive, threads=2), lambda: load_file(model), rounds=rounds)
    print(f"load: {ours:.3f} s, safetensors {theirs:.3f} s, ratio {ours / theirs:.2f}")
    commands = {"tensorzip": partial(bytes_piped, *COMMAND, "compress", "-T2", "-c", model)}
    if shutil.which("zstd"):
        commands["zstd -3"] = partial(bytes_piped, "zstd", "-3", "-T2", "-c", model)
    for (name, command), seconds in zip(commands.items(), race(*commands.values(), rounds=rounds), strict=True):
        print(f"{name} to a pipe: {command():,} bytes in {seconds:.2f} s")


def write_large_model(path: Path, gigabytes: float) -> None:
    """25 tensors, of which the first is a quarter of the file."""
    height = max(1, round(gigabytes * 1e9 / (32 * 4 * ROW_LENGTH)))
    block = np.random.default_rng(0).normal(0, 0.02, 8 * height + 25 + ROW_LENGTH).astype("f4")
    # Overlapping windows take no memory, and start at different places so that no two tensors are equal.
    rows = np.lib.stride_tricks.sliding_window_view(block, ROW_LENGTH)
    tensors = {str(i): rows[i : i + (8 * height if i == 0 else height)] for i in range(25)}
    tz.save(archive := path.with_suffix(".tzip"), tensors, quality=0)
    subprocess.run([*COMMAND, "convert", archive, path], check=True, stdout=subprocess.DEVNULL)
    archive.unlink()


def peak_memory(folder: Path, gigabytes: float) -> None:
    write_large_model(big := folder / "big.safetensors", gigabytes)
    for arguments in (("compress", big), ("decompress", f"{big}.tzip", "-o", folder / "back")):
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *map(str, arguments)]))
        took, size = time.perf_counter() - start, big.stat().st_size
        print(f"{arguments[0]} {size / 1e9:.1f} GB: {peak * 1024 / 1e6:.0f} MB, {took:.1f} s")
    subprocess.run(["cmp", big, folder / "back"], check=True)


def growth(tensors: int) -> None:
    for count in (tensors, 10 * tensors):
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
    parser.add_argument("--rounds", type=int, default=7, help="for speed (default: %(default)s)")
    parser.add_argument("--gigabytes", type=float, default=4.3, help="for memory (default: %(default)s)")
    parser.add_argument("--tensors", type=int, default=10_000, help="for growth (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "speed": lambda: speed(arguments.model.resolve(), Path(folder), arguments.rounds),
            "memory": lambda: peak_memory(Path(folder), arguments.gigabytes),
            "growth": lambda: growth(arguments.tensors),
        }
        for name, measure in parts.items():
            if arguments.only in (None, name):
                measure()


if __name__ == "__main__":
    main()

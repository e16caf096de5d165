"""What the tests of the core have in common."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np

import tensorzip as tz
from tensorzip.codecs import steps
from tensorzip.tensor.frame import MemoryFrame, pack_chunk

CODECS = ("auto", "stored", "zlib", "zstd", "planes", "transforms")
STEPS = {step.name: step for step in steps.STEPS}
PACKAGE = Path(tz.__file__).parent


def noise(shape, dtype="u1", seed=0):
    """Every bit pattern is as likely as any other, valid for the dtype or not."""
    array = np.ndarray(shape, dtype)
    array.ravel().view("u1")[:] = np.frombuffer(np.random.default_rng(seed).bytes(array.nbytes), "u1")
    return array


def weights(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(dtype)


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    same_bits = found.tobytes() == expected.tobytes()  # Kept from pytest, which is slow to explain long bytes.
    assert same_bits


def assert_round_trip(array, *args, **options):
    data = tz.compress(array, *args, **options)
    assert_same(tz.decompress(data), array)
    return data


def take_apart(data):
    frame = MemoryFrame(memoryview(data))
    return frame.header, [frame.read_chunk(number) for number in range(frame.header.chunk_count)]


def put_together(header, chunks):
    """A frame whose checksums are right, whatever it holds."""
    return header.packed + b"".join(b"".join(pack_chunk(header, *numbered)) for numbered in enumerate(chunks))


def sub_filter_oracle(array, axis):
    words = array.view(f"{array.dtype.str[0]}u{array.itemsize}")
    first = np.zeros_like(words.take([0], axis))
    return np.diff(words, axis=axis, prepend=first).astype(words.dtype).view(array.dtype)


def run_python(code, *arguments, package=PACKAGE, **environment):
    """What `code` prints in a new process, which can import this module and must succeed."""
    path = os.pathsep.join(map(str, (package.parent, Path(__file__).parent, Path(__file__).parents[2] / "scripts")))
    done = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()

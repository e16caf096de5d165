"""Measure how time and extra memory grow on large weights and a large image."""

import time
import tracemalloc
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz


def measured(call: Callable[[Any], Any], argument: Any) -> tuple[Any, float, int]:
    """The result, the seconds, and the most memory held on the way, which is traced in a second run."""
    start = time.perf_counter()
    call(argument)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    result = call(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, seconds, peak


def growth(name: str, array: np.ndarray) -> None:
    tz.decompress(tz.compress(array[: len(array) // 100]))
    for part in (array[: len(array) // 10], array):
        data, inward, packing = measured(tz.compress, part)
        back, outward, unpacking = measured(tz.decompress, data)
        assert np.array_equal(back, part)
        memory = f"extra memory {packing / part.nbytes:.2f}x and {unpacking / part.nbytes:.2f}x"
        print(f"{name}, {part.nbytes / 1e6:.0f} MB: {inward:.2f} s in, {outward:.2f} s out, {memory}")


def main() -> None:
    rng = np.random.default_rng(0)
    growth("weights", rng.standard_normal(250_000_000, "f4"))
    photo = np.asarray(Image.open(files("tensorzip") / "data" / "chelsea.png").resize((10_000, 10_000)))
    growth("image", photo ^ rng.integers(2, size=photo.shape, dtype="u1"))


if __name__ == "__main__":
    main()

"""Measure each main call's time and extra memory, on one thread, at a usual size and at ten times that."""

import argparse
import functools
import io
import math
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz

Call = Callable[..., Any]


@functools.lru_cache(maxsize=2)
def weights(millions: float) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((round(1000 * millions), 1000), np.float32)


@functools.lru_cache(maxsize=2)
def photo(height: float, columns: int = 2048) -> np.ndarray:
    """Tiles of one photograph, with noise so that none repeats."""
    rows, tile = round(height), np.asarray(Image.open(files("tensorzip") / "data" / "chelsea.png"))
    tiles = np.pad(tile, [(0, rows), (0, columns), (0, 0)], "symmetric")[:rows, :columns]
    return tiles ^ np.random.default_rng(0).integers(2, size=tiles.shape, dtype="u1")


def grey(rows: float) -> np.ndarray:
    """In whole blocks of 8 x 8."""
    return photo(8 * math.ceil(rows / 8), 512)[..., 1].copy()


def thumbnails(count: float) -> np.ndarray:
    return photo(32 * round(count), 32).reshape(-1, 32, 32, 3)


def model(count: float, scale: float = 1) -> dict[str, np.ndarray]:
    return {f"layers.{number}.weight": row for number, row in enumerate(scale * weights(count / 1000))}


def saved(tensors: dict[str, np.ndarray], **options: Any) -> bytes:
    tz.save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def loaded(data: bytes, **options: Any) -> Any:
    return tz.load(io.BytesIO(data), **options)


def each_image(stored: tz.CompressedTensor, threads: int) -> None:
    for number in range(len(stored)):
        stored[number]


# Each takes a multiple of its usual size, and gives the call.
CASES: dict[str, Callable[[float], Call]] = {
    "compress, 100 MB of weights": lambda n: partial(tz.compress, weights(25 * n)),
    "decompress the weights": lambda n: partial(tz.decompress, tz.compress(weights(25 * n))),
    "sub_filter them": lambda n: partial(tz.sub_filter, weights(25 * n)),
    "compress, 4 megapixels": lambda n: partial(tz.compress, photo(2048 * n)),
    "compress them at quality 2": lambda n: partial(tz.compress, photo(2048 * n), 2),
    "decompress the pixels": lambda n: partial(tz.decompress, tz.compress(photo(2048 * n))),
    "quantize them": lambda n: partial(tz.quantize, photo(2048 * n)),
    "quantize them by NeuQuant, dithered": lambda n: partial(
        tz.quantize, photo(2048 * n), method="neuquant", dither="floyd-steinberg"
    ),
    "CompressedTensor, 1,000 images": lambda n: partial(tz.CompressedTensor, thumbnails(1000 * n)),
    "index each of them": lambda n: partial(each_image, tz.CompressedTensor(thumbnails(1000 * n))),
    "quantize them, one palette for all": lambda n: partial(tz.quantize, thumbnails(1000 * n), shared_palette=True),
    "save, 2,000 tensors": lambda n: partial(saved, model(2000 * n)),
    "save them as a delta": lambda n: partial(saved, model(2000 * n), base=model(2000 * n, 1.001)),
    "load them": lambda n: partial(loaded, saved(model(2000 * n))),
    "bin_weights, 1 million": lambda n: partial(tz.bin_weights, weights(n), 4),
    "prune_weights them": lambda n: partial(tz.prune_weights, weights(n), 0.5),
    "compress them by LUT": lambda n: partial(tz.compress, tz.bin_weights(weights(n), 4), codec="lut"),
    "fractal.encode, 512x512": lambda n: partial(tz.fractal.encode, grey(512 * n)),
    "fractal.decode it": lambda n: partial(tz.fractal.decode, tz.fractal.encode(grey(512 * n))),
    "fractal.encode_blocks it": lambda n: partial(tz.fractal.encode_blocks, grey(512 * n)),
}


def measure(call: Call, rounds: int) -> tuple[float, float]:
    """Seconds and megabytes, the result included. Tracing slows Python down, so it has a run of its own."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call(threads=1)
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    call(threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only the calls whose names hold one of these")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this")
    arguments = parser.parse_args()
    words, scale = arguments.words, arguments.scale
    print("| call, at its usual size | seconds | at ten times | MB | at ten times |\n| --- | --- | --- | --- | --- |")
    for name, make in CASES.items():
        if not words or any(word in name for word in words):
            (seconds, memory), (longer, more) = measure(make(scale), 3), measure(make(10 * scale), 2)
            print(
                f"| {name} | {seconds:.2g} | {longer / seconds:.1f}x | {memory:.3g} | {more / memory:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()

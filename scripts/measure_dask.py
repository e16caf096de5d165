"""Push 8 GB through two Dask workers of 1.5 GB each, into a Zarr store and back, with tensorzip and Zarr's own codecs.

It needs the dask extra, and room for one store at a time in TMPDIR.
"""

import argparse
import functools
import resource
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster
from PIL import Image
from zarr.codecs import BloscCodec

from tensorzip.integrations.zarr import TensorzipCodec

CODECS: dict[str, dict[str, Any]] = {
    "tensorzip": {"serializer": TensorzipCodec(), "compressors": None},
    "Zarr's default, zstd": {},
    "Blosc, zstd 5, shuffle": {"compressors": BloscCodec(cname="zstd", clevel=5, shuffle="shuffle")},
}
Source = Callable[[], np.ndarray]  # Two chunks' worth of rows, which each worker makes once.


@functools.cache
def weights(chunk_rows: int) -> np.ndarray:
    return 0.02 * np.random.default_rng(0).standard_normal((2 * chunk_rows, 2048), np.float32)


@functools.cache
def pixels(chunk_rows: int) -> np.ndarray:
    """One photograph, enlarged, with a sensor's noise."""
    photo = np.asarray(Image.open(files("tensorzip") / "data" / "chelsea.png").resize((2730, 2 * chunk_rows)))
    return (photo + 1.5 * np.random.default_rng(0).standard_normal(photo.shape, np.float32)).clip(0, 255).astype("u1")


def chunk(source: Source, block_id: tuple[int, ...]) -> np.ndarray:
    """A window on the source, so that making the data takes no time beside coding it."""
    rows = len(source()) // 2
    top = 37 * block_id[0] % rows
    return source()[top : top + rows]


def differs(found: np.ndarray, source: Source, block_id: tuple[int, ...]) -> np.ndarray:
    return np.full((1,) * found.ndim, not np.array_equal(found, chunk(source, block_id)))


def round_trip(source: Source, gigabytes: float, options: dict[str, Any]) -> str:
    first = chunk(source, (0,))
    count = max(4, round(gigabytes * 1e9 / first.nbytes))
    array = da.map_blocks(chunk, source, chunks=((len(first),) * count, *first.shape[1:]), meta=first[:0])
    with tempfile.TemporaryDirectory() as folder:
        stored = zarr.create_array(folder, shape=array.shape, dtype=array.dtype, chunks=first.shape, **options)
        start = time.perf_counter()
        da.store(array, stored, lock=False)
        written = time.perf_counter()
        if da.from_zarr(stored).map_blocks(differs, source, chunks=(1,) * first.ndim, dtype=bool).any().compute():
            raise SystemExit("what was read differs from what was written")
        rates = (array.nbytes / 1e6 / seconds for seconds in (written - start, time.perf_counter() - written))
        return f"{stored.nbytes_stored() / array.nbytes:8.1%}" + "".join(f"{rate:12,.0f}" for rate in rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="how much (default: 8)")
    parser.add_argument("--pixels", action="store_true", help="a photograph, in place of float32 weights")
    parser.add_argument("--chunk-rows", type=int, default=2048, help="of 8 kB each (default: %(default)s)")
    arguments = parser.parse_args()
    source = functools.partial(pixels if arguments.pixels else weights, arguments.chunk_rows)
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with LocalCluster(**workers, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        print(f"{source.func.__name__:24}{'size':>8}{'write MB/s':>12}{'read MB/s':>12}")
        for name, options in CODECS.items():
            round_trip(source, 0, options)  # Each worker loads its kernels, and makes the source.
            print(f"{name:24}{round_trip(source, arguments.gigabytes, options)}", flush=True)
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        print(f"the most memory that a worker held: {max(peaks.values()) / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()

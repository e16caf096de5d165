"""Saving a Zarr or a Dask array as it is, beside making a NumPy copy of it first."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tensorzip as tz

_SHAPE = (20, 1000, 1000)
_CHUNKS = {"slices": (1, 1000, 1000), "columns": (20, 100, 100)}


class OutOfCore:
    """80 MB of float32. Columns cut across the archive's chunks, and so pass through a temporary file."""

    params = [["zarr", "dask", "numpy copy"], list(_CHUNKS)]
    param_names = ["given", "chunks"]
    timeout = 300  # the first case may have to compile

    def setup(self, given: str, chunks: str) -> None:
        import dask.array as da
        import zarr

        self.root = Path(tempfile.mkdtemp())
        values = da.random.default_rng(0).standard_normal(_SHAPE, chunks=_CHUNKS[chunks], dtype="f4")
        stored = zarr.create_array(self.root / "x", shape=_SHAPE, chunks=_CHUNKS[chunks], dtype="f4", compressors=None)
        da.store(values, stored, lock=False)
        self.array: Any = da.from_zarr(stored) if given == "dask" else stored
        tz.save(self.root / "x.tzip", {"x": stored[0]})  # loads the kernels

    def teardown(self, *_: str) -> None:
        shutil.rmtree(self.root)

    def time_save(self, given: str, _: str) -> None:
        tz.save(self.root / "x.tzip", {"x": np.asarray(self.array) if given == "numpy copy" else self.array})

    def peakmem_save(self, given: str, chunks: str) -> None:
        self.time_save(given, chunks)

"""The HDF5 filter beside shuffled DEFLATE, which most HDF5 and NetCDF files have."""

import io

import numpy as np


class Hdf5:
    """16 MB of a smooth float32 field with a little noise, in chunks of 1 MB."""

    params = ["tensorzip", "tensorzip within 0.01", "deflate"]
    param_names = ["filter"]
    timeout = 300  # the first case may have to compile

    def setup(self, name: str) -> None:
        import h5py

        from tensorzip.integrations.hdf5 import Tensorzip

        noise = np.random.default_rng(0).normal(0, 0.01, (2000, 2000))
        self.values = (280 + 10 * np.sin(np.hypot(*np.ogrid[:2000, :2000]) / 50) + noise).astype("f4")
        self.options = {
            "tensorzip": Tensorzip(),
            "tensorzip within 0.01": Tensorzip(abs_error=0.01),
            "deflate": {"compression": "gzip", "shuffle": True},
        }[name]
        self.open = h5py.File
        self.file = self._write()

    def _write(self) -> io.BytesIO:
        with self.open(file := io.BytesIO(), "w") as root:
            root.create_dataset("field", data=self.values, chunks=(500, 500), **self.options)
        return file

    def time_write(self, _: str) -> None:
        self._write()

    def time_read(self, _: str) -> None:
        with self.open(self.file) as root:
            root["field"][...]

    def track_ratio(self, _: str) -> float:
        return self.values.nbytes / len(self.file.getvalue())

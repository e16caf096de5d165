"""Loading a model straight onto a device. The GPU's case is skipped where there is none."""

import io

import ml_dtypes
import numpy as np

import tensorzip as tz


class LoadOntoDevice:
    params = ["cpu", "cuda"]
    param_names = ["device"]

    def setup(self, device: str) -> None:
        random, self.file = np.random.default_rng(0), io.BytesIO()
        layers = (0.02 * random.standard_normal((16, 1024, 1024), np.float32)).astype(ml_dtypes.bfloat16)
        tz.save(self.file, {f"layer{number}": layer for number, layer in enumerate(layers)})
        try:
            self.time_load(device)
        except tz.BackendError as error:
            raise NotImplementedError from error

    def time_load(self, device: str) -> None:
        self.file.seek(0)
        tz.load(self.file, device=device)

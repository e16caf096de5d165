"""The data that is measured. It is made or shipped, so nothing is downloaded."""

from importlib.resources import files

import ml_dtypes
import numpy as np
from PIL import Image

NAMES = ["bfloat16 weights", "float32 weights", "photo"]


def sample(name: str) -> np.ndarray:
    if name == "photo":
        with (files("tensorzip") / "data" / "chelsea.png").open("rb") as file:
            return np.array(Image.open(file))
    return weights(ml_dtypes.bfloat16 if name.startswith("bfloat16") else np.float32, 2 << 20)


def weights(dtype: type, nbytes: int) -> np.ndarray:
    """A matrix like a trained layer's: bell-shaped values, with a scale for each row."""
    random = np.random.default_rng(0)
    rows = nbytes // (1024 * np.dtype(dtype).itemsize)
    scales = random.lognormal(-3.5, 0.3, (rows, 1)).astype(np.float32)
    return (random.standard_normal((rows, 1024), np.float32) * scales).astype(dtype)

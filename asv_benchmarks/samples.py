"""The data that is measured. It is made or shipped, so nothing is downloaded."""

from importlib.resources import files

import ml_dtypes
import numpy as np
from PIL import Image, ImageDraw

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


def drawing(random: np.random.Generator) -> np.ndarray:
    """A bar chart with a grid and a line."""
    image = Image.new("RGB", (640, 480), "white")
    pen = ImageDraw.Draw(image)
    for y in range(0, 480, 40):
        pen.line([0, y, 640, y], "silver")
    for x in range(10, 620, 30):
        pen.rectangle([x, int(random.integers(60, 440)), x + 20, 470], ("teal", "orange")[x // 30 % 2], "black")
    pen.line([(x, int(random.integers(20, 200))) for x in range(0, 640, 16)], "navy", 2)
    return np.array(image)


_N = 1 << 17
_WAVE = np.sin(np.arange(_N) / 90)
STRUCTURED = {
    "drawing": drawing,
    "signal": lambda random: (9000 * _WAVE + random.normal(0, 4, _N)).astype(np.int16),
    "field": lambda random: np.outer(_WAVE[:256], _WAVE[:512]).astype(np.float32),
    "float image": lambda random: sample("photo").astype(np.float32) / 255,
    "small integers": lambda random: random.integers(100, size=_N),
    "sorted": lambda random: np.sort(random.integers(1000 * _N, size=_N)),
    "mostly zeros": lambda random: np.where(random.random(_N) < 0.05, random.normal(size=_N), 0),
    "records": lambda random: np.rec.fromarrays([np.arange(_N), random.poisson(9, _N).astype("u1"), _WAVE.round(3)]),
    "table": lambda random: np.stack([np.arange(_N), random.poisson(9, _N), _WAVE.round(3)], axis=1),
    "video": lambda random: np.stack([sample("photo") + (random.random((1, 1, 3)) < 0.5) for _ in range(8)]),
    "sound": lambda random: (9000 * np.sin(np.arange(_N) / 3) + random.normal(0, 4, _N)).astype(np.int16),
    "scaled integers": lambda random: (9000 * _WAVE + random.normal(0, 4, _N)).round().astype(np.float32) / 32768,
    "no data": lambda random: np.where(random.random(_N) < 0.001, -(2**31), 9000 * _WAVE).astype(np.int32),
    "booleans": lambda random: random.random(8 * _N) < 0.1,
}

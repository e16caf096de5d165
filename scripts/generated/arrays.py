"""Each kind takes a generator and a number of elements, which it meets roughly."""

import functools
import math
from collections.abc import Callable
from importlib.resources import files

import ml_dtypes
import numpy as np
from numpy.random import Generator
from PIL import Image

from tensorzip.common.dtypes import Array

KINDS: dict[str, Callable[[Generator, int], Array]] = {}
INTEGERS = ["u1", "i1", "u2", "i2", ">i2", "i4", "u4", "i8"]


def make(name: str, seed: int, size: int) -> Array:
    return np.ascontiguousarray(KINDS[name](np.random.default_rng([seed, size]), size))


def kind(function: Callable[[Generator, int], Array]) -> Callable[[Generator, int], Array]:
    KINDS[function.__name__] = function
    return function


def _sides(rng: Generator, size: int) -> tuple[int, int]:
    height = max(2, int(math.sqrt(size) * rng.uniform(0.7, 1.4)))
    return height, max(2, size // height)


def _rows(size: int, width: int) -> tuple[int, int]:
    return max(2, size // width), width


@functools.cache
def _shipped_photo() -> Array:
    with Image.open(str(files("tensorzip") / "data" / "chelsea.png")) as image:
        return np.array(image)


def _smooth(rng: Generator, shape: tuple[int, ...]) -> Array:
    """A random field with a deviation of about 1."""
    places = np.ogrid[tuple(map(slice, shape))]
    phases = (sum(along * rng.normal(0, 0.06) for along in places) + rng.uniform(0, 7) for _ in range(4))
    return np.asarray(sum(map(np.sin, phases))) / 1.4


@kind
def photograph(rng: Generator, size: int) -> Array:
    height, width = _sides(rng, size // 3)
    top, left = rng.integers(150, size=2)
    return np.pad(_shipped_photo(), [(0, height), (0, width), (0, 0)], "symmetric")[top:, left:][:height, :width]


@kind
def grey_as_rgb(rng: Generator, size: int) -> Array:
    grey = photograph(rng, size)[..., :1]
    return (rng.integers(256, size=grey.shape, dtype="u1") if rng.random() < 0.5 else grey).repeat(3, axis=2)


@kind
def normalised_photograph(rng: Generator, size: int) -> Array:
    return ((photograph(rng, size) / np.float32(255) - np.float32([0.49, 0.46, 0.41])) / np.float32(0.22)).T


@kind
def video(rng: Generator, size: int) -> Array:
    count = int(rng.integers(5, 20))
    scene = photograph(rng, 3 * size // count)[..., 0]
    return (scene + rng.normal(0, rng.choice([0.2, 2]), (count, *scene.shape))).clip(0, 255).astype("u1")


@kind
def scan(rng: Generator, size: int) -> Array:
    """Noisy slices, with one value outside a circle."""
    count, side = 4, max(2, math.isqrt(size // 4))
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    body = np.where(x**2 + 1.5 * y**2 < 0.5, 60 * _smooth(rng, (count, side, side)), -1000)
    return np.where(x**2 + y**2 < 1, body + rng.normal(0, 9, body.shape), rng.choice([-2000, -3024])).astype("i2")


@kind
def label_mask(rng: Generator, size: int) -> Array:
    height, width = _sides(rng, size)
    y, x = np.ogrid[:height, :width]
    mask, most = np.zeros((height, width), rng.choice(INTEGERS)), rng.choice([2, 20, 120])
    for _ in range(rng.integers(5, 40)):
        top, left, tall, wide = rng.uniform(0.05, 1, 4) * [height, width, height / 4, width / 4]
        mask[((y - top) / tall) ** 2 + ((x - left) / wide) ** 2 < 1] = rng.integers(1, most)
    return mask


@kind
def field(rng: Generator, size: int) -> Array:
    values = _smooth(rng, _sides(rng, size)) * 20 + rng.choice([0, 280])
    values += rng.normal(0, rng.choice([1e-4, 0.1]), values.shape)
    if rng.random() < 0.4:
        values[_smooth(rng, values.shape) > 0.5] = rng.choice([np.nan, 1e20, 0])
    return values.astype(rng.choice(["f4", "f8", ">f4", "c8"]))


@kind
def signal(rng: Generator, size: int) -> Array:
    shape = _rows(size, rng.choice([1, 2, 6]))
    return (900 * _smooth(rng, shape) + rng.normal(0, 4, shape)).astype(rng.choice(["i2", "i4", "f4"]))


@kind
def weights(rng: Generator, size: int) -> Array:
    dtype = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float64][rng.integers(5)]
    return rng.normal(0, 0.2, _sides(rng, size)).astype(dtype)


@kind
def activations(rng: Generator, size: int) -> Array:
    return (rng.normal(size=_rows(size, 96)) - rng.uniform(0, 2)).clip(0).astype(rng.choice(["f2", "f4"]))


@kind
def padded_batch(rng: Generator, size: int) -> Array:
    rows, width = shape = _rows(size, rng.choice([32, 128, 256]))
    values = rng.integers(1, 32_000, shape) if rng.random() < 0.5 else rng.zipf(1.2, shape) % 32_000
    values[np.arange(width) > rng.integers(5, width, (rows, 1))] = rng.choice([0, -100, 32_000])
    return values.astype(rng.choice(["i2", "i4", "i8", "f4"]))


@kind
def attention_mask(rng: Generator, size: int) -> Array:
    rows, width = _rows(size, rng.choice([32, 128, 500]))
    return (np.arange(width) < rng.integers(width, size=(rows, 1))).astype(rng.choice(["?", "i8", "f4"]))


@kind
def one_hot(rng: Generator, size: int) -> Array:
    rows, width = _rows(size, rng.choice([10, 100]))
    return np.eye(width, dtype=rng.choice(["u1", "i8", "f4"]))[rng.integers(width, size=rows)]


@kind
def counts(rng: Generator, size: int) -> Array:
    shape = _rows(size, rng.choice([1, 20, 300]))
    return rng.poisson(rng.lognormal(rng.uniform(-3, 2), 1, shape[1]), shape).astype(rng.choice([*INTEGERS, "f4"]))


@kind
def looked_up_rows(rng: Generator, size: int) -> Array:
    """Repeats, near or far."""
    rows, width = _rows(size, rng.choice([3, 16, 200]))
    table = rng.normal(0, 30, (max(1, rows // rng.choice([2, 8, 50])), width))
    return table[rng.integers(len(table), size=rows)].astype(rng.choice(["i1", "i2", "f2", "f4", "f8"]))


@kind
def tiled(rng: Generator, size: int) -> Array:
    part = KINDS[rng.choice(["weights", "field", "signal", "photograph", "counts"])]
    times = int(rng.choice([2, 3, 10]))
    values = part(rng, size // times)
    return np.concatenate([values] * times, axis=rng.integers(values.ndim))


@kind
def runs(rng: Generator, size: int) -> Array:
    """Readings that hold until the next."""
    length = rng.choice([2, 5, 100])
    values = rng.normal(0, 900, size // length + 1).astype(rng.choice(["i2", "i8", "f4", "f8"]))
    return values.repeat(rng.geometric(1 / length, len(values)))


@kind
def timestamps(rng: Generator, size: int) -> Array:
    return np.datetime64("2020", "ns") + rng.poisson(rng.choice([0.3, 50]), size).cumsum() * np.timedelta64(1, "ms")


def _column(rng: Generator, rows: int) -> Array:
    choices = [
        lambda: np.arange(rows),
        lambda: rng.integers(rng.choice([2, 7, 90]), size=rows),
        lambda: rng.normal(900, 40, rows).round(rng.integers(3)),
        lambda: rng.normal(size=rows).cumsum().round(2),
        lambda: rng.lognormal(size=rows),
        lambda: rng.choice(rng.normal(size=9), rows),
    ]
    return np.asarray(choices[rng.integers(len(choices))]())


@kind
def table(rng: Generator, size: int) -> Array:
    rows, count = _rows(size, rng.choice([3, 7, 30]))
    return np.stack([_column(rng, rows) for _ in range(count)], axis=1).astype(rng.choice(["f4", "f8", "i4"]))


@kind
def strings(rng: Generator, size: int) -> Array:
    letters = rng.integers(97, 123, (rng.choice([8, 3000]), 12), "u1")
    letters[np.arange(12) > rng.integers(2, 12, (len(letters), 1))] = 0
    words = letters.view("S12").ravel()
    return words[rng.zipf(1.3, size // 8 + 1) % len(words)].astype(rng.choice(["S12", "U12", "U31"]))


@kind
def records(rng: Generator, size: int) -> Array:
    names = strings(rng, size)
    columns = [_column(rng, len(names)).astype(dtype) for dtype in ("i4", "f8", ">f4")]
    rows = np.rec.fromarrays([*columns, names]).view(np.ndarray)
    return rows[rng.integers(len(rows) // 9 + 1, size=len(rows))] if rng.random() < 0.3 else rows

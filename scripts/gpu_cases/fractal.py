"""The fractal codecs: block averaging, decoding and searching."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz
from gpu_cases import Case, to_host
from tensorzip.compare.inputs import SAMPLE_PHOTO

DECIBELS = 0.1  # How far a search on a GPU may be from the CPU's.


def noise(height: int, width: int) -> np.ndarray:
    return np.frombuffer(np.random.default_rng(0).bytes(height * width), np.uint8).reshape(height, width)


def photo(height: int, width: int) -> np.ndarray:
    """Grey, from the cat's eye onwards, and mirrored as often as it takes."""
    with Image.open(SAMPLE_PHOTO) as image:
        corner = np.asarray(image.convert("L"))[96:, 152:]
    return np.pad(corner, ((0, height), (0, width)), "symmetric")[:height, :width].copy()


def random_maps(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random, shape = np.random.default_rng(1), (height // 4, width // 4)
    scales = random.normal(0, 2, shape).astype(np.float32)
    offsets = (random.normal(128, 60, shape) - 128 * scales).astype(np.int32)
    indices = random.integers((height // 8, width // 8), size=(*shape, 2), dtype=np.int32)
    return scales, offsets, indices.reshape(shape[0], -1)


def psnr(decoded: np.ndarray, image: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean(np.square(decoded - image.astype(float)))))


def _blocks_are_as_good(image: np.ndarray, *results: Any) -> bool:
    found, expected = (psnr(tz.fractal.decode_blocks(*to_host(maps), backend="cpu"), image) for maps in results)
    return abs(found - expected) <= DECIBELS


def _file_is_as_good(image: np.ndarray, *files: bytes) -> bool:
    found, expected = (psnr(tz.fractal.decode(data, backend="cpu"), image) for data in files)
    return abs(found - expected) <= DECIBELS


def cases(full: bool) -> Iterator[Case]:
    yield Case("block averaging", tz.fractal.block_average, (noise(32766, 32760) if full else noise(70, 264),))
    image = noise(8190, 8190) if full else noise(22, 102)
    yield Case("block averaging, unaligned rows", tz.fractal.block_average, (image,))

    decode_blocks = partial(tz.fractal.decode_blocks, iterations=10 if full else 2)
    yield Case("block decoding", decode_blocks, random_maps(8184, 8200) if full else random_maps(40, 104))

    image = photo(1528, 1544) if full else photo(40, 56)
    yield Case("block search", tz.fractal.encode_blocks, (image,), partial(_blocks_are_as_good, image))

    image, bpp = (photo(1499, 2001), 0.5) if full else (photo(15, 19), 2)
    yield Case("fractal search", partial(tz.fractal.encode, bpp=bpp), (image,), partial(_file_is_as_good, image))

    data = np.frombuffer(tz.fractal.encode(image, bpp=bpp, backend="cpu"), np.uint8)
    yield Case("fractal decoding", partial(tz.fractal.decode, scale=4 if full else 1), (data,))

"""Colour quantization, beside Pillow's median cut and libimagequant."""

import io
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz

from .samples import sample

# The work that is timed, and how to turn its result into pixels.
Pair = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]


def _tensorzip(photo: np.ndarray, colors: int, **options: Any) -> Pair:
    return partial(tz.quantize, photo, colors, threads=1, **options), lambda result: result.to_array()


def _median_cut(photo: np.ndarray, colors: int) -> Pair:
    quantize = partial(Image.fromarray(photo).quantize, colors, Image.Quantize.MEDIANCUT)
    return quantize, lambda image: np.asarray(image.convert("RGB"))


def _imagequant(photo: np.ndarray, colors: int) -> Pair:
    import imagequant

    def pixels(result: tuple[bytes, list[int]]) -> np.ndarray:
        indices, palette = result
        return np.reshape(palette, (-1, 4))[np.frombuffer(indices, np.uint8), :3].reshape(photo.shape)

    image = Image.fromarray(photo).convert("RGBA")
    return partial(imagequant.quantize_raw_rgba_bytes, image.tobytes(), *image.size, 0.0, colors), pixels


_CONTENDERS = {
    "kmeans": _tensorzip,
    "neuquant 10": partial(_tensorzip, method="neuquant", sample_factor=10),
    "neuquant 1": partial(_tensorzip, method="neuquant", sample_factor=1),
    "peer median cut": _median_cut,
} | ({"peer imagequant": _imagequant} if find_spec("imagequant") else {})


class Quantize:
    params = [list(_CONTENDERS), [16, 256]]
    param_names = ["contender", "colors"]
    timeout = 300  # the first case may have to compile

    def setup(self, contender: str, colors: int) -> None:
        self.photo = sample("photo")
        self.quantize, pixels = _CONTENDERS[contender](self.photo, colors)
        self.pixels = pixels(self.quantize())  # loads the kernels

    def time_quantize(self, *_: object) -> None:
        self.quantize()

    def track_psnr(self, *_: object) -> float:
        return float(10 * np.log10(255**2 / np.mean((self.pixels - self.photo.astype(float)) ** 2)))

    track_psnr.unit = "dB"


class Remap:
    params = [[None, "floyd-steinberg", "ordered"], [16, 256]]
    param_names = ["dither", "colors"]
    timeout = 300

    def setup(self, dither: str | None, colors: int) -> None:
        photo = sample("photo")
        self.remap = partial(tz.remap, photo, tz.quantize(photo, colors, threads=1).palette, dither=dither, threads=1)
        self.remap()  # loads the kernels

    def time_remap(self, *_: object) -> None:
        self.remap()


class Finish:
    """What `quantize` does beyond finding a palette."""

    params = [[None, "floyd-steinberg"], [None, 35]]
    param_names = ["dither", "min_psnr"]
    timeout = 300

    def setup(self, dither: str | None, min_psnr: int | None) -> None:
        self.quantize = partial(tz.quantize, sample("photo"), dither=dither, min_psnr=min_psnr, threads=1)
        self.quantize()  # loads the kernels

    def time_quantize(self, *_: object) -> None:
        self.quantize()


class QuantizeBatch:
    """Eight copies of the photo, each a little darker than the last."""

    params = [[1, 2], [False, True]]
    param_names = ["threads", "shared_palette"]
    timeout = 300

    def setup(self, threads: int, shared_palette: bool) -> None:
        batch = np.multiply.outer(np.linspace(1, 0.65, 8), sample("photo")).astype(np.uint8)
        self.quantize = partial(tz.quantize, batch, shared_palette=shared_palette, threads=threads)
        self.quantize()  # loads the kernels

    def time_quantize(self, *_: object) -> None:
        self.quantize()


class Animation:
    """A pointer that moves over the photo, from RGB frames to a GIF."""

    params = [["plain", "dithered", "peer Pillow"]]
    param_names = ["contender"]
    timeout = 300

    def setup(self, contender: str) -> None:
        self.frames = np.stack([sample("photo")] * 8)
        for number, frame in enumerate(self.frames):
            frame[100:112, 20 * number : 20 * number + 12] = 0
        self.track_bytes(contender)  # loads the kernels

    def time_save(self, contender: str) -> None:
        self.track_bytes(contender)

    def track_bytes(self, contender: str) -> int:
        file = io.BytesIO()
        if contender == "peer Pillow":
            first, *rest = map(Image.fromarray, self.frames)
            first.save(file, "GIF", save_all=True, append_images=rest)
        else:
            dither = "floyd-steinberg" if contender == "dithered" else None
            tz.quantize(self.frames, dither=dither, shared_palette=True, threads=1).save(file, format="gif")
        return file.tell()

    track_bytes.unit = "bytes"


class QuantizeMemory:
    """On 4 megapixels of the photo, and on 1 of noise, in which nearly every colour is new."""

    params = [["kmeans", "neuquant"], ["photo", "noise"]]
    param_names = ["method", "data"]
    timeout = 300

    def setup_cache(self) -> None:
        for method in self.params[0]:
            tz.quantize(sample("photo"), method=method, threads=1)  # compiles in another process

    def setup(self, _: str, data: str) -> None:
        if data == "photo":
            self.image = np.tile(sample("photo"), (6, 5, 1))
        else:
            self.image = np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8)

    def peakmem_quantize(self, method: str, _: str) -> None:
        tz.quantize(self.image, method=method, threads=1)

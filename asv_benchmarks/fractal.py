"""The fractal codec, and the kernels of the three-array codec."""

import numpy as np

import tensorzip as tz

from .samples import sample


def _photo(colour: str) -> np.ndarray:
    photo = sample("photo")[:296, :448]  # the three-array codec needs multiples of 8
    return np.ascontiguousarray(photo if colour == "RGB" else photo[..., 1])


def _psnr(original: np.ndarray, decoded: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.mean((decoded - original.astype(float)) ** 2)))


class ThreeArrays:
    timeout = 300  # the first case may have to compile

    def setup(self) -> None:
        self.photo = _photo("grey")
        self.maps = tz.fractal.encode_blocks(self.photo, threads=1)
        self.decoded = tz.fractal.decode_blocks(*self.maps, threads=1)

    def time_block_average(self) -> None:
        tz.fractal.block_average(self.photo, threads=1)

    def time_encode_blocks(self) -> None:
        tz.fractal.encode_blocks(self.photo, threads=1)

    def time_decode_blocks(self) -> None:
        tz.fractal.decode_blocks(*self.maps, threads=1)

    def track_psnr(self) -> float:
        return _psnr(self.photo, self.decoded)

    track_psnr.unit = "dB"


class Fractal:
    params = [["grey", "RGB"], [0.25, 1.0]]
    param_names = ["colour", "bpp"]
    timeout = 300

    def setup(self, colour: str, bpp: float) -> None:
        self.photo = _photo(colour)
        self.data = tz.fractal.encode(self.photo, bpp=bpp, threads=1)
        self.decoded = tz.fractal.decode(self.data, threads=1)

    def time_encode(self, _: str, bpp: float) -> None:
        tz.fractal.encode(self.photo, bpp=bpp, threads=1)

    def time_decode(self, *_: object) -> None:
        tz.fractal.decode(self.data, threads=1)

    def track_psnr(self, *_: object) -> float:
        return _psnr(self.photo, self.decoded)

    track_psnr.unit = "dB"


class FractalLarge:
    """Encoding half a megapixel, and decoding 2 megapixels by zooming."""

    timeout = 300

    def setup_cache(self) -> bytes:
        data = tz.fractal.encode(_photo("RGB"), threads=1)
        tz.fractal.decode(data, scale=4, threads=1)  # compiles in another process
        return data

    def peakmem_encode(self, _: bytes) -> None:
        tz.fractal.encode(np.tile(_photo("RGB"), (2, 2, 1)), threads=1)

    def peakmem_zoom(self, data: bytes) -> None:
        tz.fractal.decode(data, scale=4, threads=1)

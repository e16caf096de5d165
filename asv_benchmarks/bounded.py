"""Fields of floats within an error bound."""

import numpy as np

import tensorzip as tz


def _smooth_field() -> np.ndarray:
    spectrum = np.fft.rfft2(np.random.default_rng(0).normal(size=(4, 256, 256)))
    frequency = np.hypot(np.fft.fftfreq(256)[:, None], np.fft.rfftfreq(256))
    return np.fft.irfft2(spectrum / (frequency + 0.01) ** 2.5).astype("f4")


class ErrorBound:
    params = [[0, 1, 2], [1e-2, 1e-4]]
    param_names = ["quality", "rel_error"]
    timeout = 300  # the first case may have to compile

    def setup(self, quality: int, rel_error: float) -> None:
        self.field = _smooth_field()
        self.compressed = tz.compress(self.field, quality, rel_error=rel_error, threads=1)
        tz.decompress(self.compressed, threads=1)  # loads the kernels

    def time_compress(self, quality: int, rel_error: float) -> None:
        tz.compress(self.field, quality, rel_error=rel_error, threads=1)

    def time_decompress(self, *_: float) -> None:
        tz.decompress(self.compressed, threads=1)

    def track_size(self, *_: float) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"


class PointwiseError:
    """Like rain: dry in places, and elsewhere over many orders of magnitude."""

    params = [[0, 1, 2], [1e-2, 1e-4]]
    param_names = ["quality", "pointwise_error"]
    timeout = 300  # the first case may have to compile

    def setup(self, quality: int, pointwise_error: float) -> None:
        field = _smooth_field()
        field = (field - field.mean()) / field.std()
        self.field = np.where(field > -0.5, np.exp(4 * field), 0).astype("f4")
        self.compressed = tz.compress(self.field, quality, pointwise_error=pointwise_error, threads=1)
        tz.decompress(self.compressed, threads=1)  # loads the kernels

    def time_compress(self, quality: int, pointwise_error: float) -> None:
        tz.compress(self.field, quality, pointwise_error=pointwise_error, threads=1)

    def time_decompress(self, *_: float) -> None:
        tz.decompress(self.compressed, threads=1)

    def track_size(self, *_: float) -> int:
        return len(self.compressed)

    track_size.unit = "bytes"

"""Colour spaces that numbers describe, in PNG's cICP, gAMA and cHRM chunks, and the way from them to sRGB."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.pictures.reading import appearance

# The x and y of white, red, green and blue, by their number in ITU-T H.273.
_D65 = (0.3127, 0.329)
_SRGB = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_PRIMARIES = {
    1: _SRGB,
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
# By the number of a transfer function. None is sRGB's own curve, and video is shown as BT.1886 says.
_POWERS = {1: 2.4, 4: 2.2, 5: 2.8, 6: 2.4, 8: 1.0, 13: None, 14: 2.4, 15: 2.4}
_UNSPECIFIED, _HDR = 2, (16, 18)
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_STRIP_PIXELS = 1 << 16


class Space(NamedTuple):
    power: float | None
    primaries: tuple[float, ...]
    is_full_range: bool = True

    def to_srgb(self, pixels: Array) -> Array:
        """uint8 or uint16 grey or RGB, along the last axis, as uint8. What sRGB cannot show is clipped."""
        white = np.iinfo(pixels.dtype).max
        codes, step = np.arange(white + 1), (white + 1) // 256
        signal = codes / white if self.is_full_range else ((codes / step - 16) / 219).clip(0, 1)
        light = signal**self.power if self.power else _light(signal)
        matrix = np.eye(1) if pixels.shape[-1] == 1 else np.linalg.solve(_to_cones(_SRGB), _to_cones(self.primaries))
        halfway = _light((np.arange(255) + 0.5) / 255)
        flat = pixels.reshape(-1, pixels.shape[-1])
        result = np.empty(flat.shape, np.uint8)
        for start in range(0, len(flat), _STRIP_PIXELS):
            strip = slice(start, start + _STRIP_PIXELS)
            result[strip] = np.searchsorted(halfway, light[flat[strip]] @ matrix.T)
        return result.reshape(pixels.shape)


SRGB = Space(None, _SRGB)


def stated(looks: Mapping[str, str]) -> Space | None:
    """By PNG's order of precedence. None means that the ICC profile decides."""
    info = appearance.to_info(looks)
    primaries, transfer, matrix, is_full_range = info.get("cicp", (_UNSPECIFIED, _UNSPECIFIED, 0, 1))
    if primaries in _PRIMARIES and transfer in _POWERS and matrix == 0:
        return Space(_POWERS[transfer], _PRIMARIES[primaries], bool(is_full_range))
    if "icc_profile" in info:  # It is there for the viewers that do not know the cICP.
        return None
    if transfer in _HDR or _UNSPECIFIED not in (primaries, transfer):
        kind = "an HDR colour space" if transfer in _HDR else "a colour space that tensorzip cannot convert"
        raise TensorzipError(
            f"this picture has {kind} (cICP {looks['png_cicp']}), and the output would be sRGB; "
            "keep it as a PNG of its own, or convert it to sRGB first"
        )
    return SRGB if "srgb" in info else Space(_power(info.get("gamma")), _primaries(info.get("chromaticity")))


def _power(gamma: Any) -> float | None:
    """Programs write 1/2.2 when they mean sRGB."""
    return 1 / gamma if gamma and abs(gamma * 2.2 - 1) > 0.05 else None


def _primaries(points: Any) -> tuple[float, ...]:
    if not points or np.allclose(points, _SRGB, atol=0.002):
        return _SRGB
    x, y = np.reshape(points, (4, 2)).T
    is_triangle = abs(np.linalg.det([x[1:], y[1:], np.ones(3)])) > 1e-6
    return tuple(points) if is_triangle and (_BRADFORD @ [x[0], y[0], 1 - x[0] - y[0]] > 0).all() else _SRGB


def _light(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_cones(points: tuple[float, ...]) -> Array:
    """From linear RGB to Bradford's responses, in which white is all ones."""
    x, y = np.reshape(points, (4, 2)).T
    cones = _BRADFORD @ [x, y, 1 - x - y]
    return np.asarray(cones[:, 1:] * np.linalg.solve(cones[:, 1:], cones[:, 0]) / cones[:, :1])

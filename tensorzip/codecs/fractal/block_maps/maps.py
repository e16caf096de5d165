"""The three arrays of the three-array codec, and the checks that they must pass before a kernel trusts them."""

from typing import NamedTuple

import numpy as np

from tensorzip import arrays
from tensorzip.backend.gpu import Resident
from tensorzip.common.dtypes import Array

# Steeper maps fit the image a little better, but amplify what ten passes leave of the start image.
MAX_SCALE = 4.0
MID_GREY = 128
DTYPES = np.float32, np.int32, np.int32
_BLOCKS_NAMED = 3
_MAX_DOMAINS = 4096


def domain_step(pixels: int) -> int:
    """One domain in so many is tried. Trying all would take time by the square of the pixels."""
    return -(-pixels // (64 * _MAX_DOMAINS))


class Maps(NamedTuple):
    scales: Array | Resident
    offsets: Array | Resident
    indices: Array | Resident

    @property
    def image_shape(self) -> tuple[int, int]:
        return 4 * self.scales.shape[0], 4 * self.scales.shape[1]

    def check_types_and_shapes(self) -> None:
        for name, array, kinds in zip(self._fields, self, ("f", "iu", "iu"), strict=True):
            if array.dtype.kind not in kinds:
                raise TypeError(f"{name} must hold {'floats' if kinds == 'f' else 'integers'}, not {array.dtype}")
            if array.ndim != 2:
                raise ValueError(f"{name} must have 2 axes, but has shape {array.shape}")
        rows, columns = blocks = self.scales.shape
        if not self.scales.size or rows % 2 or columns % 2:
            raise ValueError(f"scales has shape {blocks}, but its sides must be even and not 0: 2 for each 8 pixels")
        for name, array, shape in (("offsets", self.offsets, blocks), ("indices", self.indices, (rows, 2 * columns))):
            if array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, but scales of shape {blocks} need {shape}")

    def checked_on_host(self) -> list[Array]:
        """Copies, of DTYPES, whose values a kernel can trust."""
        scales, offsets, indices = tables = [arrays.on_host(array).copy() for array in self]
        rows, columns = scales.shape
        why = "an encoder that divides by the zero variance of a flat domain writes these, so encode the image again"
        _refuse(np.isnan(scales), "scales is NaN", why)
        reach = 255 * np.abs(scales, dtype=np.float64) + np.abs(offsets, dtype=np.float64)
        why = "255 * scale + offset must fit in 32 bits"
        _refuse(reach > 2**31 - 1024, "scales or offsets is too large", why)  # with room for float32's rounding
        p, q, counts = indices[:, ::2], indices[:, 1::2], (rows // 2, columns // 2)
        outside = (p < 0) | (p >= counts[0]) | (q < 0) | (q >= counts[1])
        why = f"domain rows run from 0 to {counts[0] - 1} and columns from 0 to {counts[1] - 1}"
        _refuse(outside, "indices is out of range", why)
        return [table.astype(dtype, "C") for table, dtype in zip(tables, DTYPES, strict=True)]


def _refuse(is_bad: Array, what: str, why: str) -> None:
    if count := np.count_nonzero(is_bad):
        named = ", ".join(f"({i}, {j})" for i, j in np.argwhere(is_bad)[:_BLOCKS_NAMED])
        more = " and more" if count > _BLOCKS_NAMED else ""
        raise ValueError(f"{what} in {count:,} of {is_bad.size:,} blocks, at {named}{more}: {why}")

"""PNG's gAMA, cHRM and sRGB chunks, which say what colours the samples stand for."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

KEYS = ("png_gamma", "png_chromaticity", "png_srgb")


class _Chunk(NamedTuple):
    kind: bytes
    name: str  # in Pillow's `info`
    layout: str
    unit: int

    def pack(self, numbers: Any) -> bytes | None:
        try:
            return struct.pack(self.layout, *(round(float(number) * self.unit) for number in np.ravel(numbers)))
        except (TypeError, ValueError, OverflowError, struct.error):
            return None

    def unpack(self, data: bytes) -> Any:
        numbers = tuple(n if self.unit == 1 else n / self.unit for n in struct.unpack(self.layout, data))
        return numbers if len(numbers) > 1 else numbers[0]


_CHUNKS = (
    _Chunk(b"gAMA", "gamma", ">I", 100_000),
    _Chunk(b"cHRM", "chromaticity", ">8I", 100_000),
    _Chunk(b"sRGB", "srgb", "B", 1),
)


class Calibration(NamedTuple):
    """The contents of each chunk that is there. A value that fits no chunk is passed over, as viewers do."""

    gamma: bytes | None = None
    chromaticity: bytes | None = None
    srgb: bytes | None = None

    @classmethod
    def from_info(cls, info: Mapping[Any, Any]) -> "Calibration":
        """In Pillow's `info`, a PNG's text may stand under any name."""
        numbers = {name: value for name, value in info.items() if not isinstance(value, str)}
        return cls(*(chunk.pack(numbers[chunk.name]) if chunk.name in numbers else None for chunk in _CHUNKS))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "Calibration":
        return cls(*(chunk.pack(str(metadata.get(key, "")).split()) for key, chunk in zip(KEYS, _CHUNKS, strict=True)))

    def to_info(self) -> dict[str, Any]:
        return {chunk.name: chunk.unpack(data) for chunk, data in zip(_CHUNKS, self, strict=True) if data}

    def to_metadata(self) -> dict[str, str]:
        return {f"png_{name}": " ".join(map(str, np.ravel(value))) for name, value in self.to_info().items()}

    def to_chunks(self) -> list[tuple[bytes, bytes]]:
        return [(chunk.kind, data) for chunk, data in zip(_CHUNKS, self, strict=True) if data]


UNCALIBRATED = Calibration()

"""What released pickles of a `Quantized` hold in place of `inputs.Origin`."""

from typing import NamedTuple

from tensorzip.pictures.reading import appearance


class Calibration(NamedTuple):
    """The contents of PNG's chunks."""

    gamma: bytes | None = None
    chromaticity: bytes | None = None
    srgb: bytes | None = None


class Origin(NamedTuple):
    layout: str
    channels: int
    profile: bytes = b""
    calibration: Calibration = Calibration()

    @property
    def appearance(self) -> dict[str, str]:
        chunks = zip((b"gAMA", b"cHRM", b"sRGB"), self.calibration, strict=True)
        info = appearance.info_in_chunks([(kind, contents) for kind, contents in chunks if contents])
        return appearance.of_info(info | {"icc_profile": self.profile})

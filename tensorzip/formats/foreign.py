"""Formats that tensorzip does not read, by their signatures, so that a message can name one.

The libraries for this (puremagic, filetype) know neither NetCDF, HDF5, GGUF, ONNX, Parquet, NIfTI nor GRIB.
"""

import re
import zlib
from contextlib import suppress
from typing import Literal, NamedTuple

from tensorzip.errors import TensorzipError

HEAD_BYTES = 4096 + 8  # HDF5's signature may follow a block of the user's.

Nature = Literal["weights", "data", "wrapper", "media", "text"]


class ForeignFormatError(TensorzipError):
    """A file that may well be sound, in a format that tensorzip does not read."""


class Format(NamedTuple):
    description: str  # Completes "this is ...".
    nature: Nature

    @property
    def is_compressed(self) -> bool:
        return self.nature in ("wrapper", "media")

    def refusal(self) -> ForeignFormatError:
        advice = "; unpack it first" if self.nature == "wrapper" else ""
        return ForeignFormatError(f"this is {self.description}, which tensorzip does not read{advice}")


_GZIP = rb"\x1f\x8b\x08"
# The first match wins, so the weak signatures come last.
_SIGNATURES: tuple[tuple[bytes, str, Nature], ...] = (
    (rb"GGUF", "a GGUF file", "weights"),
    (rb"lmgg|fmgg|tjgg", "a GGML file", "weights"),
    (rb"....ORTM", "an ONNX Runtime model", "weights"),
    (rb"....ET\d\d", "an ExecuTorch program", "weights"),
    (rb"CDF[\x01\x02]", "a NetCDF 3 file", "data"),
    (rb"CDF\x05", "a NetCDF file with 64-bit data (CDF-5)", "data"),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", "data"),
    (rb"(|.{512}|.{1024}|.{2048}|.{4096})\x89HDF\r\n", "an HDF5 or NetCDF 4 file", "data"),
    (rb"\x0e\x03\x13\x01", "an HDF4 file", "data"),
    (rb"PAR[1E]", "a Parquet file", "data"),
    (rb"ARROW1|FEA1", "an Arrow or Feather file", "data"),
    (rb"ORC[\0-\x1f]", "an ORC file", "data"),
    (rb"Obj\x01", "an Avro file", "data"),
    (rb"SQLite format 3\0", "an SQLite database", "data"),
    (rb"SIMPLE  =", "a FITS file", "data"),
    (rb"#ASDF ", "an ASDF file", "data"),
    (rb".{344}n[i+]1\0|....n[i+]2\0", "a NIfTI file", "data"),
    (rb".{128}DICM", "a DICOM file", "data"),
    (rb"NRRD000", "an NRRD file", "data"),
    (rb".{208}MAP [\x11DA]", "an MRC file", "data"),
    (rb"GRIB|[\x01\r\n -~]{1,80}GRIB...[\x01\x02]", "a GRIB file", "data"),
    (rb"BUFR", "a BUFR file", "data"),
    (rb"root\0", "a ROOT file", "data"),
    (rb"LASF", "a LAS point cloud", "data"),
    (rb"ply\r?\nformat ", "a PLY file", "data"),
    (rb"RD[ABX][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", "data"),
    (rb"..b2frame\0", "a Blosc2 file", "media"),
    (_GZIP, "a gzip file", "wrapper"),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard (zstd) file", "wrapper"),
    (rb"\xfd7zXZ\0", "an xz file", "wrapper"),
    (rb"\x5d\0\0..\xff{8}", "an LZMA file", "wrapper"),
    (rb"BZh[1-9]", "a bzip2 file", "wrapper"),
    (rb"\x04\x22\x4d\x18", "an LZ4 file", "wrapper"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z file", "wrapper"),
    (rb"Rar!\x1a\x07", "a RAR file", "wrapper"),
    (rb"PK\x03\x04", "a zip file", "wrapper"),
    (rb".{257}ustar", "a tar file", "data"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL image", "media"),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "a JPEG 2000 image", "media"),
    (rb"....ftyp(avi[fs]|m[is]f1.{4,20}avi[fs])", "an AVIF image", "media"),
    (rb"....ftyp(he[iv][cxms]|m[is]f1)", "a HEIC or HEIF image", "media"),
    (rb"\x76\x2f\x31\x01", "an OpenEXR image", "media"),
    (rb"#\?(RADIANCE|RGBE)", "a Radiance HDR image", "data"),
    (rb"8BPS", "a Photoshop image", "data"),
    (rb"DDS \x7c", "a DDS texture", "data"),
    (rb"P7\n|PF\s", "a PAM or colour PFM image", "data"),
    (rb"%PDF-", "a PDF document", "media"),
    (rb"....(ftyp|moov|mdat|wide)", "an MP4 or QuickTime video or sound file", "media"),
    (rb"\x1a\x45\xdf\xa3", "a Matroska or WebM video", "media"),
    (rb"RIFF....AVI ", "an AVI video", "media"),
    (rb"\0\0\x01[\xb3\xba]|(G.{187}){8}", "an MPEG video", "media"),
    (rb"YUV4MPEG2 ", "a Y4M video", "data"),
    (rb"R(IF[FX]|F64)....WAVE", "a WAV sound file", "data"),
    (rb"FORM....AIF[FC]", "an AIFF sound file", "data"),
    (rb"fLaC", "a FLAC sound file", "media"),
    (rb"OggS", "an Ogg sound file or video", "media"),
    (rb"ID3[\x02-\x04]|\xff[\xf2\xf3\xfa\xfb][\x10-\xeb]", "an MP3 sound file", "media"),
    (rb"\x7fELF", "an ELF program or library", "data"),
    # The version, and then the producer, the domain or the graph.
    (rb"\x08[\x01-\x14](\x12.[ -~]|\x12\0|[\x1a\x22\x28\x32\x3a])", "an ONNX model", "weights"),
    (rb"\x80[\x02-\x05]|(\([dl]p[01]\n|[}\]]q[\0\x01]|c[\w.]+\n\w+\n[pq(])", "a Python pickle", "data"),
    (rb"(\xef\xbb\xbf)?\s*<[?!]?[A-Za-z]", "an XML document", "text"),
    (rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*["{\[\d-])[^\0]*\Z', "a JSON document", "text"),
    (rb"[^\0-\x08\x0e-\x1f\n]*\n[^\0-\x08\x0e-\x1f]+\Z", "a text file, such as CSV", "text"),
)


def identify(head: bytes) -> Format | None:
    """What a file that starts with these bytes is, if it is in no format that we read."""
    found = _match(head)
    if re.match(_GZIP, head):
        with suppress(zlib.error):
            if inner := _match(zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)):
                return Format(f"a gzip file of {inner.description}", "wrapper")
    return found


def _match(head: bytes) -> Format | None:
    return next((Format(*row[1:]) for row in _SIGNATURES if re.match(row[0], head, re.DOTALL)), None)

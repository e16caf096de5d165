"""Damage that tifffile would misread, or hang or crash on. It only logs a cut, and fills what is lost with zeros."""

import functools
import math
import struct

import imagecodecs
import numpy as np
import tifffile

from tensorzip.common.dtypes import Array

_CUT = "the file is truncated"
_SUB_DIRECTORIES = 330
_CLEAR, _END = 256, 257
_LOOK_AHEAD = (64, 4096, 16384)  # codes; most runs fill the table of 4096, and the decoder gives up before the last


def check_directories(data: bytes) -> None:
    """Every directory must lie in the file, and their chain must end."""
    order = "<" if data.startswith(b"II") else ">"
    is_big = b"+" in data[2:4]
    offset, count = (struct.Struct(order + code) for code in ("QQ" if is_big else "IH"))
    entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
    sizes = {kind: struct.calcsize(order + layout) for kind, layout in tifffile.TIFF.DATA_FORMATS.items()}
    seen: set[int] = set()
    room = len(data)
    try:
        chains = list(offset.unpack_from(data, offset.size))
        while chains:
            start, chain = chains.pop(), set()
            while start and start not in seen and start not in chain:
                chain.add(start)
                first = start + count.size
                last = first + count.unpack_from(data, start)[0] * entry.size
                [start] = offset.unpack_from(data, last)
                if (room := room - (last - first)) < 0:
                    raise ValueError("its directories overlap")
                for tag, kind, number, value in entry.iter_unpack(data[first:last]):
                    size, [place] = sizes.get(kind, 0) * number, offset.unpack(value)
                    # A cut goes through a value or just before one. One that is far outside is only a bad tag.
                    if size > offset.size and place <= len(data) + 1 and place + size > len(data):
                        raise ValueError(_CUT)
                    if tag == _SUB_DIRECTORIES and sizes.get(kind) in (4, 8):
                        layout = f"{order}{number}{'I' if sizes[kind] == 4 else 'Q'}"
                        chains += struct.unpack_from(layout, *((data, place) if size > offset.size else (value, 0)))
                        room -= size
            if start in chain and len(chain) > 1:  # some writers end a file of one page by pointing back to it
                raise ValueError("its directories go in a circle")
            seen |= chain
    except (struct.error, OverflowError):
        raise ValueError(_CUT) from None


def check_segments(page: tifffile.TiffPage | tifffile.TiffFrame, layout: tifffile.TiffPage) -> None:
    """Every strip or tile must lie in the file."""
    size = page.parent.filehandle.size
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if not layout.is_contiguous and len(segments) < math.prod(layout.chunked):
        raise ValueError("some of its strips or tiles are missing")
    if all(start + length <= size for start, length in segments):
        return
    # Some writers overstate the length of the last strip, which does no harm if it is not compressed.
    present = sum(min(length, max(size - start, 0)) for start, length in segments)
    if layout.compression != tifffile.COMPRESSION.NONE or layout.is_tiled or present < _plain_bytes(layout):
        raise ValueError(_CUT)


def check_lzw(data: bytes, series: tifffile.TiffPageSeries) -> None:
    layout = series.keyframe
    for page in filter(None, series) if layout.compression == tifffile.COMPRESSION.LZW else ():
        for start, length in set(zip(page.dataoffsets, page.databytecounts, strict=False)):
            stream = data[start : start + length]
            _check_lzw_stream(
                imagecodecs.bitorder_decode(stream) if layout.fillorder == tifffile.FILLORDER.LSB2MSB else stream
            )


def _plain_bytes(page: tifffile.TiffPage) -> int:
    *rows, width, samples = page.shaped
    bits = sum(page.bitspersample) if isinstance(page.bitspersample, tuple) else page.bitspersample * samples
    return math.prod(rows) * math.ceil(width * bits / 8)


def _check_lzw_stream(stream: bytes) -> None:
    """imagecodecs (2026.3.6) crashes if the code after a CLEAR is not a literal, so follow the stream to each CLEAR."""
    is_old_style = stream[:1] == b"\0"  # least significant bit first, and each width comes one code later
    octets = np.frombuffer(stream + bytes(3), np.uint8)
    words = np.ndarray(len(stream), "<u4" if is_old_style else ">u4", octets, strides=(1,))
    starts, widths = _lzw_layout(is_old_style)
    position = 0
    while True:
        for count in _LOOK_AHEAD:
            bits = position + starts[:count]
            bits = bits[: np.searchsorted(bits, 8 * len(stream))]
            shifts = bits & 7 if is_old_style else 32 - widths[: len(bits)] - (bits & 7)
            codes = (words[bits >> 3] >> shifts) & ((1 << widths[: len(bits)]) - 1)
            if len(stops := np.flatnonzero(codes >> 1 == _CLEAR >> 1)):
                break
        if len(codes) and codes[0] > _END:
            raise ValueError("its LZW data uses a code that is not yet defined")
        if not len(stops) or codes[stops[0]] == _END:
            return
        position = int(bits[stops[0]] + widths[stops[0]])


@functools.cache
def _lzw_layout(is_old_style: bool) -> tuple[Array, Array]:
    """The bit offset and the width of each code after a CLEAR."""
    table_sizes = _END + np.arange(_LOOK_AHEAD[-1])
    widths = 9 + np.searchsorted([512, 1024, 2048], table_sizes + (not is_old_style), side="right")
    return np.cumsum(widths) - widths, widths

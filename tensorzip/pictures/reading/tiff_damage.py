"""Finding that a TIFF was cut. tifffile only logs that, and gives the pages that are left or fills them with zeros."""

import math
import struct

import imagecodecs
import tifffile

from tensorzip.pictures.reading import lzw

_CUT = "the file is truncated"
_SUB_DIRECTORIES = 330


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
            lzw.check(imagecodecs.bitorder_decode(stream) if layout.fillorder == tifffile.FILLORDER.LSB2MSB else stream)


def _plain_bytes(page: tifffile.TiffPage) -> int:
    *rows, width, samples = page.shaped
    bits = sum(page.bitspersample) if isinstance(page.bitspersample, tuple) else page.bitspersample * samples
    return math.prod(rows) * math.ceil(width * bits / 8)

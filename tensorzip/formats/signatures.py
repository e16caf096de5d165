"""How to tell the formats whose readers are slow to import, since any file may be tried against them."""

import zlib

GZIP_MAGIC = b"\x1f\x8b\x08"
TFLITE_IDENTIFIER = b"TFL3"
_TAR_MAGIC = slice(257, 262)


def is_tar(head: bytes) -> bool:
    """Gzipped or not. Only its members can tell whether it is Paddle's."""
    if head.startswith(GZIP_MAGIC):
        inflater = zlib.decompressobj(wbits=31)
        try:
            head = inflater.decompress(head, _TAR_MAGIC.stop)
        except zlib.error:
            return False
        if len(head) < _TAR_MAGIC.stop:
            return not inflater.eof  # A long gzip header can push the tar's out of sight.
    return head[_TAR_MAGIC] == b"ustar"


def is_tflite(head: bytes) -> bool:
    return head[4:8] == TFLITE_IDENTIFIER


def is_hdf5(head: bytes) -> bool:
    """NetCDF 4 is HDF5 too. So are MATLAB's files, but their datasets are not their variables."""
    starts = (0, 512, 1024, 2048, 4096)
    return any(head.startswith(b"\x89HDF\r\n\x1a\n", start) for start in starts) and not head.startswith(b"MATLAB")


def is_netcdf3(head: bytes) -> bool:
    """With 32-bit or 64-bit offsets. SciPy does not read the variant with 64-bit data."""
    return head.startswith((b"CDF\x01", b"CDF\x02"))

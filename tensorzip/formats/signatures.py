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

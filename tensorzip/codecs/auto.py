"""The choice of a codec for each chunk."""

from tensorzip import dtypes
from tensorzip.codecs.planes import PlanesCompressor
from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.codecs.stored import StoredCompressor
from tensorzip.codecs.zstd import ZstdCompressor
from tensorzip.dtypes import Array
from tensorzip.kernels import cpu

_TOO_SMALL_TO_SHRINK = 24
_ENOUGH_REPEATS = 3
_STORED = StoredCompressor()


def compress(array: Array, quality: int) -> tuple[Compressor, CompressionResult]:
    """Try the codecs that may suit this chunk, and keep the smallest result."""
    best: tuple[Compressor, CompressionResult] = _STORED, _STORED.compress(array)
    if array.nbytes <= _TOO_SMALL_TO_SHRINK:
        return best

    def consider(codec: Compressor) -> None:
        nonlocal best
        result = codec.compress(array)
        if len(result.encoded_data) < len(best[1].encoded_data):
            best = codec, result

    consider(PlanesCompressor(quality))
    if cpu.repeats.count(dtypes.as_bytes(array), dtypes.word_size(array.dtype)) >= _ENOUGH_REPEATS:
        consider(ZstdCompressor(quality))
    return best

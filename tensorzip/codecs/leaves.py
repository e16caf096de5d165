"""The codecs that are one coder and nothing more."""

from types import ModuleType

from tensorzip.codecs.protocol import CompressionResult
from tensorzip.coders import planes, stored, zstd
from tensorzip.dtypes import Array


class _Leaf:
    _coder: ModuleType

    def __init__(self, quality: int = 1) -> None:
        self._quality = quality

    def compress(self, array: Array) -> CompressionResult:
        return CompressionResult(self._coder.encode(array, self._quality))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        self._coder.decode(result.encoded_data, out)


class StoredCompressor(_Leaf):
    name, _coder = "stored", stored


class ZstdCompressor(_Leaf):
    name, _coder = "zstd", zstd


class PlanesCompressor(_Leaf):
    name, _coder = "planes", planes

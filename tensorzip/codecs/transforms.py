"""The codec for data with structure: a tree of reversible transforms in front of the entropy coder."""

from tensorzip import dtypes
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.dtypes import Array
from tensorzip.transforms import decoding
from tensorzip.transforms.search import Search
from tensorzip.transforms.tree import Node


class TransformsCompressor:
    name = "transforms"

    def __init__(self, quality: int = 1) -> None:
        self._search = Search(quality)

    def compress(self, array: Array) -> CompressionResult:
        return pack(self._search.encode(array))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        decoding.decode(result.encoded_data, dtypes.as_words(out))


def pack(tree: Node) -> CompressionResult:
    return CompressionResult(b"".join(tree.pieces()))

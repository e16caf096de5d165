"""The codec for data with structure: a tree of reversible transforms in front of the entropy coder."""

from tensorzip import dtypes
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.coders import planes
from tensorzip.dtypes import Array
from tensorzip.transforms import decoding
from tensorzip.transforms.search import Search
from tensorzip.transforms.tree import Node, Step


class TransformsCompressor:
    name = "transforms"

    def __init__(self, quality: int = 1, search: Search | None = None) -> None:
        self._search = search or Search(quality)

    def compress(self, array: Array) -> CompressionResult:
        return pack(self._search.encode(array), array)

    def decompress(self, result: CompressionResult, out: Array) -> None:
        decoding.decode(result.encoded_data, dtypes.as_words(out))


def pack(tree: Node, array: Array) -> CompressionResult:
    """The bytes of the array's tree, or of a plain one if that is beyond what a decoder accepts."""
    pieces = tree.pieces()
    nodes = len(pieces) // 2
    is_too_deep = nodes > decoding.MAX_DEPTH and _depth(tree) > decoding.MAX_DEPTH
    if is_too_deep or nodes > decoding.MAX_NODES or (nodes > 1 and array.nbytes > decoding.MAX_CHUNK_BYTES):
        pieces = Node(Step.PLANES, planes.encode(array, 1)).pieces()
    return CompressionResult(b"".join(pieces))


def _depth(tree: Node) -> int:
    return 1 + max(map(_depth, tree.children), default=0)

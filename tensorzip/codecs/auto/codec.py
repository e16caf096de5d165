"""The codec for data with structure: a tree of reversible transforms in front of the entropy coder."""

from tensorzip.codecs import planes
from tensorzip.codecs.auto import decoding
from tensorzip.codecs.auto.search import Search
from tensorzip.codecs.auto.tree import Node, Step
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

NUMBER = 5
ALSO_CODECS = (Step.EXPONENTS, Step.PLANES, Step.ZSTD, Step.STORED)


class TransformsCompressor:
    name = "transforms"

    def compress(self, array: Array) -> CompressionResult:
        return CompressionResult(serialize(Search(1).encode(array), array))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        decoding.decode(result.encoded_data, dtypes.as_words(out))


def serialize(tree: Node, array: Array) -> bytes:
    """The bytes of the array's tree, or of a plain one if that is beyond what a decoder accepts."""
    pieces = tree.pieces()
    nodes = len(pieces) // 2
    is_too_deep = nodes > decoding.MAX_DEPTH and _depth(tree) > decoding.MAX_DEPTH
    is_too_large = nodes > decoding.MAX_NODES and (
        tree.step != Step.FIELDS or any(len(child.pieces()) > 2 * decoding.MAX_NODES for child in tree.children)
    )
    if is_too_deep or is_too_large or (nodes > 1 and array.nbytes > decoding.MAX_CHUNK_BYTES):
        pieces = Node(Step.PLANES, planes.encode(array, 1)).pieces()
    return b"".join(pieces)


def _depth(tree: Node) -> int:
    return 1 + max(map(_depth, tree.children), default=0)

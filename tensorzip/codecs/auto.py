"""The choice of a codec for each chunk."""

from tensorzip.codecs import registry, transforms
from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.dtypes import Array
from tensorzip.transforms.tree import Node, Step

_TRANSFORMS = transforms.TransformsCompressor()


def as_result(tree: Node, array: Array) -> tuple[Compressor, CompressionResult]:
    """The search's tree of transforms; or, where that is a lone leaf, as it is for weights, that leaf's own codec."""
    if tree.step in (Step.PLANES, Step.ZSTD, Step.STORED):
        return registry.for_stored_id(tree.step), CompressionResult(tree.parameters)
    return _TRANSFORMS, transforms.pack(tree, array)

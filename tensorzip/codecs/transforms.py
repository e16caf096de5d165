"""The codec whose chunks are trees of steps."""

from tensorzip.codecs import checksum, general, steps
from tensorzip.codecs.protocol import Chunk, Codec, Description, Settings, flat
from tensorzip.codecs.tree import Node
from tensorzip.codecs.weights import exponents, planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_NUMBER = 5
_ALSO_CODECS = (planes.PLANES.step, exponents.EXPONENTS.step, general.ZSTD.step, general.STORED.step)


def as_chunk(tree: Node, values: Array) -> Chunk:
    """A lone leaf that is also a codec goes under that codec."""
    return Chunk(tree.step.number, flat(tree.parameters)) if tree.step in _ALSO_CODECS else _as_tree(tree, values)


def _as_tree(tree: Node, values: Array) -> Chunk:
    values_crc = checksum.of_values(values) if tree.uses_floats else None
    return Chunk(_NUMBER, steps.serialize(tree, values), values_crc=values_crc)


class _Transforms(Codec):
    name = "transforms"

    def encode(self, values: Array, settings: Settings) -> Chunk:
        from tensorzip.codecs.auto.search import Search  # Which a reader need not wait for.

        search = Search.at(settings.quality)
        return _as_tree(search.encode(values) if settings.may_predict else search.encode_filtered(values), values)

    def decode(self, chunk: Chunk, out: Array) -> None:
        steps.decode(chunk.encoded_data, dtypes.as_words(out))

    def describe(self, chunk: Chunk) -> Description:
        return Description(steps.describe(chunk.encoded_data))


TRANSFORMS = _Transforms()

"""The default codec. Weights take a shortcut, and everything else is searched."""

from tensorzip.codecs.protocol import Chunk, Codec, Settings, flat
from tensorzip.codecs.weights import shortcut
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array


class Automatic(Codec):
    """It stores each chunk under the number of another codec, so it has nothing to decode."""

    name = "auto"
    may_read_shared_memory = True

    def encode(self, shared: Array, settings: Settings) -> Chunk:
        values = dtypes.little_endian(shared)
        as_weights, is_best = shortcut.attempt(values, settings)
        if as_weights and is_best:
            return Chunk(as_weights.step.number, flat(as_weights.parameters))
        from tensorzip.codecs import transforms  # With all its steps, which weights need not wait for.
        from tensorzip.codecs.auto import search

        values = memory.copy(values) if values is shared else values
        found = search.Search.at(settings.quality)
        tree = found.find_structure(values, as_weights) if settings.may_predict else found.encode_filtered(values)
        return transforms.as_chunk(tree, values)

    def decode(self, chunk: Chunk, out: Array) -> None:
        raise NotImplementedError


AUTO = Automatic()

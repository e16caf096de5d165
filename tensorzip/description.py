"""What compressed data holds, and how it was compressed."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from tensorzip import arrays
from tensorzip.codecs import registry
from tensorzip.codecs.transforms import TransformsCompressor
from tensorzip.frame import Chunk, Frame, Header
from tensorzip.transforms import decoding


def info(data: Any) -> dict[str, Any]:
    """Describe compressed data without decoding it. Checksums are checked.

    "codecs" counts the chunks by how they were coded, such as "channels > colour > median > blocks", and "codec" is
    the commonest of those.

    >>> info(compress(np.arange(10_000)))["shape"]
    (10000,)
    """
    frame = Frame(arrays.byte_view(data))
    return describe(frame.header, frame.chunk, len(frame.data))


def describe(header: Header, read_chunk: Callable[[int], Chunk], compressed_nbytes: int) -> dict[str, Any]:
    lead = "" if header.sub_filter_axis is None else "sub > "
    codecs = Counter(lead + _describe_chunk(read_chunk(number)) for number in range(header.chunk_count))
    return {
        "dtype": str(header.dtype),
        "shape": header.shape,
        "chunk_shape": header.chunk_shape,
        "nbytes": header.nbytes,
        "compressed_nbytes": compressed_nbytes,
        "ratio": header.nbytes / compressed_nbytes,
        "codec": codecs.most_common(1)[0][0] if codecs else "none",
        "codecs": dict(codecs.most_common()),
    }


def _describe_chunk(chunk: Chunk) -> str:
    if isinstance(chunk.codec, str):
        return chunk.codec
    codec = registry.for_stored_id(chunk.codec)
    return decoding.describe(chunk.encoded_data) if isinstance(codec, TransformsCompressor) else codec.name

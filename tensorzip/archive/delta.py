"""Chunks stored as their differences from the same region of a base checkpoint's tensor."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.tensor.encoding import Encoder
from tensorzip.tensor.frame import Chunk, Header

_CLEARLY_BETTER = 0.25  # A delta under this share of the raw bytes is kept without a try at the chunk itself.


class Base(NamedTuple):
    label: str
    tensors: Mapping[str, Source]

    def find(self, name: str | None, header: Header) -> Source | None:
        """The tensor of this name, if it has the header's dtype and shape."""
        source = None if name is None else self.tensors.get(name)
        is_alike = source is not None and tuple(source.shape) == header.shape
        return source if source is not None and is_alike and dtypes.same(source.dtype, header.stored_dtype) else None


def digest(region: Array) -> str:
    return hashlib.sha256(dtypes.as_bytes(region).data).hexdigest()[:32]


def encode(encoder: Encoder, values: Array, base: Array) -> tuple[Chunk, str | None]:
    """The smaller of the differences, with the base's digest, and the values themselves."""
    base = dtypes.contiguous(base)
    words = dtypes.as_words(dtypes.little_endian(values))
    residuals = np.subtract(
        words, dtypes.as_words(dtypes.little_endian(base)), out=memory.array(words.shape, words.dtype)
    )
    delta = encoder.encode_residuals(residuals)
    if len(delta.encoded_data) > _CLEARLY_BETTER * values.nbytes:
        plain = encoder.encode(values)
        if len(plain.encoded_data) <= len(delta.encoded_data):
            return plain, None
    return delta, digest(base)

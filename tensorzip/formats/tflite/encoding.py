"""One tensor's values in each of DECODE's three methods, and back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.tflm import huffman, lut, pruning, runtime
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError, CorruptDataError
from tensorzip.formats.tflite.graph import Tensor
from tensorzip.formats.tflite.spec import METHODS, Entry

_DECODERS = (lut.decode, huffman.decode, pruning.decode)  # by decode type


class Encoding(NamedTuple):
    tensor: Tensor
    values: Array
    method: str
    encoded: bytes
    ancillary: bytes

    @property
    def nbytes(self) -> int:
        return len(self.encoded) + len(self.ancillary)


def smallest(tensor: Tensor, values: Array) -> Encoding:
    def each() -> Iterator[Encoding]:
        for method in METHODS:
            with suppress(CompressionError):
                yield encode(tensor, values, Entry(0, method))

    if found := min(each(), key=lambda encoding: encoding.nbytes, default=None):
        return found
    tensor.quantization()  # which names the cause, if that is it
    raise CompressionError("no method fits it")


def encode(tensor: Tensor, values: Array, entry: Entry) -> Encoding:
    method, array = entry.method, np.atleast_1d(values)
    if method == "lut":
        result = lut.LutCompressor(entry.bits, _table_axis(tensor, entry)).compress(array)
        method = f"lut {result.ancillary_data[5] & lut.MAX_BITS}-bit"
    elif method == "huffman":
        result = huffman.HuffmanCompressor().compress(array)
    else:
        _, zero_points, axis = tensor.quantization()
        result = pruning.PruningCompressor(zero_points, axis).compress(array)
        kept = int(np.bitwise_count(np.frombuffer(result.encoded_data, np.uint8)).sum())
        # The codec appends the zero points, which a model has already.
        result.ancillary_data = result.ancillary_data[: runtime.HEADER_BYTES + kept * array.itemsize]
    return Encoding(tensor, values, method, bytes(result.encoded_data), bytes(result.ancillary_data))


def _table_axis(tensor: Tensor, entry: Entry) -> int | None:
    """The runtime takes the channels from the quantization, and would decode any other tables to wrong values."""
    axis = tensor.quantization()[2]
    if axis is not None and (entry.per_tensor or entry.axis not in (None, axis)):
        raise CompressionError(f"it is quantized along axis {axis}, so it needs `per_channel: {{axis: {axis}}}`")
    if axis is None and entry.axis is not None and tensor.shape[entry.axis : entry.axis + 1] != (1,):
        raise CompressionError("it is not quantized per channel, so it needs `per_tensor:`")
    return axis


def decode(encoded: Array, ancillary: Array, output: Tensor) -> Array:
    """The values that the runtime gives `output`."""
    if not ancillary.size or ancillary[0] >= len(_DECODERS):
        raise CorruptDataError(f"unknown decode type {ancillary[0]}" if ancillary.size else "it has no ancillary data")
    if output.dtype is None:
        raise CorruptDataError(f"DECODE does not make {output.type}")
    decoder, out = _DECODERS[ancillary[0]], np.empty(output.shape, output.dtype)
    _, zero_points, axis = (None, None, None) if decoder is huffman.decode else output.quantization()
    decoder(encoded, ancillary, np.atleast_1d(out), axis, zero_points)
    return out

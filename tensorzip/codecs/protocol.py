"""What a codec is."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from tensorzip.common.dtypes import Array


@dataclass(slots=True)
class CompressionResult:
    """Two contiguous buffers, such as `bytes`, a `memoryview` or a uint8 array. Both are stored, under a checksum."""

    encoded_data: Any
    ancillary_data: Any = b""  # For tables and other side information.


@runtime_checkable
class Compressor(Protocol):
    """A lossless codec. Its methods are called from several threads at once.

    It is given one chunk at a time, unless it has an attribute `needs_whole_tensor` that is true.
    """

    @property
    def name(self) -> str:
        """How stored data refers to this codec."""

    def compress(self, array: Array) -> CompressionResult:
        """Encode a read-only, C-contiguous array that is not empty, or raise `CompressionError`."""

    def decompress(self, result: CompressionResult, out: Array) -> None:
        """Fill `out`, which has that array's shape and dtype, or raise `CorruptDataError`.

        The result's fields are memoryviews of bytes. The constructor's arguments must not be needed.
        """

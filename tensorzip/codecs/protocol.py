"""What a codec is: to those who write a plug-in, and inside the package."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CompressionError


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


class Chunk(NamedTuple):
    """An encoded chunk."""

    codec: int | str
    encoded_data: Bytes
    ancillary_data: Bytes = b""
    values_crc: int | None = None  # Of what the codec must give, if it decodes through floating point.
    base_digest: str | None = None  # Of the box of a base that it needs. An archive keeps this in its index.


class Settings(NamedTuple):
    """What an encoder knows of a chunk beside its values."""

    quality: int
    may_predict: bool = True  # False once the Sub filter has been applied.


class Description(NamedTuple):
    steps: str  # Such as "channels > colour > median > blocks".
    bound: tuple[str, float] | None = None  # The keyword that asks for it, and its size.


class Codec(ABC):
    """Every chunk goes through one of these. Values are C-contiguous and little-endian."""

    name: str
    needs_whole_tensor = False
    has_ancillary_data = False
    is_lossy = False
    # Another thread may be changing the caller's memory, so a codec works on a copy unless it says that it need not.
    may_read_shared_memory = False
    may_write_shared_memory = False

    def encode(self, values: Array, settings: Settings) -> Chunk:
        raise CompressionError(f"the {self.name} codec cannot be asked for by name")

    @abstractmethod
    def decode(self, chunk: Chunk, out: Array) -> None: ...

    def describe(self, chunk: Chunk) -> Description:
        return Description(self.name)


def flat(buffer: Any) -> Bytes:
    """Any contiguous buffer, as its bytes."""
    if type(buffer) is bytes:
        return buffer
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else b""

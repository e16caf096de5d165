"""Labels follow each frame and say what it is, so that tensors and files can be found without the index."""

import json
import zlib
from typing import Any, NamedTuple

from tensorzip.codecs import checksum
from tensorzip.common import limits, wire
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError

NAME, FACTS = b"\x89N", b"\x89J"  # The name alone, which is all that most frames need; or a JSON object.
MOST_LEAD_BYTES = 22


class Label(NamedTuple):
    offset: int  # Where it was written. That tells it from the labels of an archive that a tensor holds.
    facts: dict[str, Any]


def naming(name: str | None, is_transposed: bool) -> dict[str, Any]:
    return {} if name is None else {"name": name, "transposed": True} if is_transposed else {"name": name}


def pack(offset: int, facts: dict[str, Any]) -> bytes:
    if len(facts) == 1 and "name" in facts:
        marker, text = NAME, facts["name"].encode("utf-8", "surrogatepass")
    else:
        marker, text = FACTS, json.dumps(facts, separators=(",", ":")).encode()
    fields = marker + wire.varints(offset, len(text)) + text
    return fields + zlib.crc32(fields).to_bytes(checksum.SIZE, "little")


def measure(lead: Bytes) -> tuple[int, int, int]:
    """From a label's first bytes: its offset, where its text starts, and its size."""
    reader = wire.Reader(lead, "a label", len(NAME))
    offset, size = reader.varint(), reader.varint()
    return offset, reader.offset, reader.offset + size + checksum.SIZE


def check(labels: Bytes) -> None:
    """All those that follow a frame."""
    while labels and zlib.crc32(labels) != checksum.RESIDUE:  # Most frames have one.
        size = measure(labels)[2]
        if zlib.crc32(labels[:size]) != checksum.RESIDUE:
            raise CorruptDataError("its label is damaged: the checksum does not match")
        labels = labels[size:]


def parse(data: bytes) -> Label:
    """Raises ValueError or `TensorzipError` unless this is one whole label."""
    offset, start, _ = measure(data)
    if zlib.crc32(data) != checksum.RESIDUE:
        raise ValueError("its checksum does not match")
    text = data[start : -checksum.SIZE].decode("utf-8", "surrogatepass")
    facts = {"name": text} if data.startswith(NAME) else limits.parse_json(text, "a label")
    if not isinstance(facts, dict):
        raise ValueError("it is not an object")
    return Label(offset, facts)

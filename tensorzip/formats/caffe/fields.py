"""Where a model's fields lie. `protobuf` takes only whole messages, so it cannot judge a file's head or place a cut."""

from collections.abc import Iterator

LAYER, V1_LAYER = 100, 2

_VARINT, _SIZED = 0, 2
# What may come before the layers: name, input, input_dim, force_backward, state, debug_info and input_shape.
_PREAMBLE = {(3, _SIZED), (4, _VARINT), (4, _SIZED), (5, _VARINT), (6, _SIZED), (7, _VARINT), (8, _SIZED)}


def matches(head: bytes) -> bool:
    """There is no magic number, so this wants a net's own fields and then a layer that starts as layers do."""
    for number, wire_type, body, _ in _fields(memoryview(head)):
        if wire_type == _SIZED and number in (LAYER, V1_LAYER):
            return _starts_a_layer(body) if number == LAYER else _starts_a_v1_layer(body)
        if not (_is_text(body) if (number, wire_type) == (1, _SIZED) else (number, wire_type) in _PREAMBLE):
            break
    return False


def layers(data: bytes) -> Iterator[tuple[int, str, memoryview, int]]:
    """Each layer's field number, name, bytes, and how many more it should have."""
    for number, wire_type, body, missing in _fields(memoryview(data)):
        if wire_type == _SIZED and number in (LAYER, V1_LAYER):
            names = (text for field, _, text, _ in _fields(body) if field == (1 if number == LAYER else 4))
            yield number, str(next(names, b"")[:200], "utf-8", "replace"), body, missing


def _starts_a_layer(body: memoryview) -> bool:
    """With its name or its type."""
    number, wire_type, text, _ = next(_fields(body), (0, 0, body, 0))
    return number in (1, 2) and wire_type == _SIZED and _is_text(text)


def _starts_a_v1_layer(body: memoryview) -> bool:
    """Field 2 is common in other messages, so here the names must lead to a type, or a V0 layer must be inside."""
    is_named = False
    for number, wire_type, text, _ in _fields(body):
        if (number, wire_type) == (1, _SIZED):
            return _starts_a_layer(text)
        if number not in (2, 3, 4) or wire_type != _SIZED or not _is_text(text):
            return is_named and (number, wire_type) in ((5, _VARINT), (6, _SIZED))
        is_named |= number == 4
    return False


def _is_text(data: memoryview) -> bool:
    return all(byte >= 0x20 for byte in data)


def _fields(data: memoryview) -> Iterator[tuple[int, int, memoryview, int]]:
    """Number, wire type, contents and missing bytes, up to the first field that is neither a varint nor sized."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        value, start = _varint(data, position)
        if tag & 7 not in (_VARINT, _SIZED) or not tag >> 3 or start > len(data):
            return
        position = start + (value if tag & 7 == _SIZED else 0)
        yield tag >> 3, tag & 7, data[start:position], max(position - len(data), 0)


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The value and where it ends, which is past the data if it does not."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    return 0, len(data) + 1

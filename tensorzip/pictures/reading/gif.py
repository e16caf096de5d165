"""Finding that a GIF was cut. Pillow takes the end of the file for the end of the frames."""

_SCREEN_FLAGS, _FRAME_FLAGS = 10, 9  # where each is, in the header and in a frame's descriptor
_FRAME, _EXTENSION, _TRAILER = b",!;"


def check_whole(data: bytes) -> None:
    """The blocks must lead to the trailer."""
    try:
        at = _SCREEN_FLAGS + 3 + _palette_bytes(data[_SCREEN_FLAGS])
        while (kind := data[at]) != _TRAILER:
            if kind == _FRAME:
                at = _after_data(data, at + _FRAME_FLAGS + 2 + _palette_bytes(data[at + _FRAME_FLAGS]))
            elif kind == _EXTENSION:
                at = _after_data(data, at + 2)
            else:  # Pillow passes over stray bytes too
                at += 1
    except IndexError:
        raise ValueError("the file is truncated: it has no trailer, so frames may be missing") from None


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _after_data(data: bytes, at: int) -> int:
    while length := data[at]:
        at += 1 + length
    return at + 1

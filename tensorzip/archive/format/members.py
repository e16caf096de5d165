"""What an archive's index says of the files and subfolders of a packed folder."""

from typing import Any, NamedTuple

_LATEST = (1 << 63) - 1


class Member(NamedTuple):
    path: str  # From the folder, with "/" between names. The folder's own is "".
    mode: int
    modified_ns: int
    frames: list[int] | None = None  # Whose bytes, end to end, are the file. None for a folder.
    has_tensors: bool = False


def to_bytes(path: str) -> bytes:
    """A name that is not UTF-8 has a lone surrogate for each stray byte, whatever the locale."""
    return path.encode("utf-8", "surrogateescape")


def parse(records: Any) -> list[Member]:
    """Each member lies in a folder that is listed before it, so none can lead outside the first."""
    if not isinstance(records, list) or not records:
        raise ValueError("its folder is not a list of members")
    members = list(map(parse_member, records))
    if members[0].path or members[0].frames is not None:
        raise ValueError("its list of members does not start with the folder itself")
    is_folder = {b"": True}
    for member in members[1:]:
        path = to_bytes(member.path)
        parent, _, name = path.rpartition(b"/")
        if name in (b"", b".", b"..") or b"\0" in name or path.startswith(b"/") or not is_folder.get(parent):
            raise ValueError(f"the name {member.path!r} is not inside the folder")
        if path in is_folder:
            raise ValueError(f"the name {member.path!r} appears twice")
        is_folder[path] = member.frames is None
    return members


def parse_member(fields: Any) -> Member:
    match fields:
        case [str(path), int(mode), int(modified), list() | None as frames, bool(has_tensors)] if (
            0 <= mode <= 0o777 and abs(modified) <= _LATEST and not (has_tensors and frames is None)
        ):
            return Member(path, mode, modified, frames, has_tensors)
    raise ValueError("the record of a file or a folder is malformed")

"""What an archive's index says of the files, subfolders and links of a packed folder."""

from collections.abc import Iterable
from typing import Any, NamedTuple

_LATEST = (1 << 63) - 1
_MOST_LINKS = 40  # In a chain, as on Linux.


class Member(NamedTuple):
    path: str  # From the folder, with "/" between names. The folder's own is "".
    mode: int
    modified_ns: int
    frames: list[int] | None = None  # Whose bytes, end to end, are the file. None for a folder, and [] for a link.
    has_tensors: bool = False
    link: str | None = None  # A link's target, from the folder that the link is in.

    @property
    def is_file(self) -> bool:
        return self.frames is not None and self.link is None


class Tree:
    """Members by their paths, with links followed as a file system follows them."""

    def __init__(self, members: Iterable[Member]) -> None:
        self.members = {member.path: member for member in members}
        self._ends: dict[str, Member | None] = {}  # Of the links that have been followed.

    def find(self, path: str) -> Member | None:
        """The file or the folder that a path leads to, if any."""
        return self._descend("", path, _MOST_LINKS)

    def files(self) -> dict[str, Member]:
        """By each path that is a file or a link to one, that file."""
        ends = {path: self._follow(member, _MOST_LINKS) for path, member in self.members.items()}
        return {path: end for path, end in ends.items() if end and end.is_file}

    def _descend(self, start: str, way: str, links_left: int) -> Member | None:
        place = self.members.get(start)
        for name in way.split("/"):
            if place is None or place.is_file:
                return None
            if name == "..":
                place = self.members.get(parent_of(place.path)) if place.path else None
            elif name not in ("", "."):
                child = self.members.get(f"{place.path}/{name}".removeprefix("/"))
                place = child and self._follow(child, links_left)
        return place

    def _follow(self, member: Member, links_left: int) -> Member | None:
        if member.link is None:
            return member
        if member.path not in self._ends and links_left:
            self._ends[member.path] = None  # What a circle of links comes back to.
            self._ends[member.path] = self._descend(parent_of(member.path), member.link, links_left - 1)
        return self._ends.get(member.path)


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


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
        case [str(path), int(mode), int(modified), list() | None as frames, bool(has_tensors), *rest] if (
            0 <= mode <= 0o777 and abs(modified) <= _LATEST and not (has_tensors and frames is None)
        ):
            if rest in ([], [None]):
                return Member(path, mode, modified, frames, has_tensors)
            if len(rest) == 1 and isinstance(link := rest[0], str) and frames == [] and not has_tensors:
                _check_link(path, link)
                return Member(path, mode, modified, frames, has_tensors, link)
    raise ValueError("the record of a file, a folder or a link is malformed")


def _check_link(path: str, link: str) -> None:
    """A ".." after a name could climb out of wherever another link leads, so they all come first."""
    names = [name for name in to_bytes(link).split(b"/") if name not in (b"", b".")]
    climbs = names.count(b"..")
    if link[:1] in ("", "/") or "\0" in link or b".." in names[climbs:] or climbs > path.count("/"):
        raise ValueError(f"the link {path!r} does not stay inside the folder")

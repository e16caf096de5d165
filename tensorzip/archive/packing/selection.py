"""Choosing some members of a packed folder, such that they make a folder of their own."""

import fnmatch
import posixpath
from collections.abc import Iterator, Sequence

from tensorzip.archive.format.members import Member, Tree, parent_of
from tensorzip.errors import TensorzipError, warn
from tensorzip.io.text import some


def select(members: list[Member], patterns: Sequence[str]) -> list[Member]:
    """Those that match, all that is in the folders that match, and the folders above them."""
    whole, chosen = Tree(members), set[str]()
    for pattern in patterns:
        if not (found := _matching(list(whole.members), pattern)):
            raise TensorzipError(f"nothing in the folder matches {pattern!r}; `tensorzip info` lists its files")
        chosen |= found
    for member in members:
        if parent_of(member.path) in chosen:
            chosen.add(member.path)
    kept = set(chosen)
    for member in reversed(members):
        if member.path in kept:
            kept.add(parent_of(member.path))
    part = Tree(member for member in members if member.path in kept)

    def can_stay(link: Member) -> bool:
        end = whole.find(link.path)
        return end is None or (end.path in chosen and part.find(link.path) is end)

    return [
        each
        for member in part.members.values()
        for each in ([member] if member.link is None or can_stay(member) else _copy(whole, member))
    ]


def without_links(members: list[Member]) -> list[Member]:
    """With copies in their place."""
    tree = Tree(members)
    return [each for member in members for each in ([member] if member.link is None else _copy(tree, member))]


def _matching(paths: list[str], pattern: str) -> set[str]:
    """A "*" takes in slashes too, and "**/" may stand for no folder. A path matches itself, brackets and all."""
    plain = posixpath.normpath(pattern)
    globs = {plain, plain.replace("**/", "")}
    return {path for path in paths if path and (path == plain or any(fnmatch.fnmatchcase(path, g) for g in globs))}


def _copy(tree: Tree, link: Member) -> Iterator[Member]:
    """What a link leads to, under the link's path. Further links to folders could go on for ever."""
    if (end := tree.find(link.path)) is None:
        warn(f"a dead link is left out: {link.path!r}")
        return
    yield end._replace(path=link.path)
    if end.is_file:
        return
    prefix, left_out = f"{end.path}/".removeprefix("/"), []
    for path, member in tree.members.items():
        if path and path.startswith(prefix):
            source, place = tree.find(path), f"{link.path}/{path.removeprefix(prefix)}"
            if source and (source is member or source.is_file):
                yield source._replace(path=place)
            else:
                left_out.append(place)
    if left_out:
        warn(f"links that lead to no file are left out of the copy of a linked folder: {some(left_out)}")

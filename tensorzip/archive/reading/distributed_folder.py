"""The folder of a distributed checkpoint and its `metadata.json`, which docs/format/archive.md defines."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tensorzip.archive.states import state_tree
from tensorzip.codecs import checksum
from tensorzip.common import limits
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io import streams
from tensorzip.io.urls import Url

METADATA = "metadata.json"
VERSION = 1
ARCHIVE_NAME = re.compile(r"(tensors|values)-\d+-[0-9a-f]{32}\.tzip")
UNFINISHED = f"has no {METADATA}: no save by tensorzip's StorageWriter finished there"


class Location(NamedTuple):
    archive: str
    name: str


def file_names(folder: Path | Url) -> list[str]:
    if isinstance(folder, Path):
        return [path.name for path in folder.iterdir() if path.is_file()]
    from tensorzip.io.remote import stores

    return list(stores.files_in(folder))


def has_archives(names: Iterable[str]) -> bool:
    return any(map(ARCHIVE_NAME.fullmatch, names))


def is_checkpoint(names: Collection[str]) -> bool:
    """Of a folder with these files. Other programs write a metadata.json too."""
    return METADATA in names and has_archives(names)


def encode_metadata(contents: dict[str, Any]) -> bytes:
    tensors, tree = state_tree.flatten(contents)
    if tensors:
        raise TypeError(f"the planner's data must be plain values, but {next(iter(tensors))!r} is a tensor")
    return json.dumps({"version": VERSION, "crc32": _checksum(tree), "tree": tree}).encode()


def read_metadata(folder: Path | Url) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError), streams.open_path(folder / METADATA) as file:
        return file.read()
    raise FileNotFoundError(f"{str(folder)!r} {UNFINISHED}")


@contextmanager
def parsing(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise CorruptDataError(f"{label!r} is damaged, or needs a newer tensorzip: {error}") from error


def decode_metadata(data: bytes, *, with_torch: bool) -> dict[str, Any]:
    """Call it within `parsing`. Without torch, a dtype is its name and a size is a tuple."""
    fields = limits.parse_json(data, METADATA)
    limits.check_nesting(fields, METADATA)
    if fields["version"] != VERSION:
        raise ValueError(f"its version is {fields['version']!r}")
    if fields["crc32"] != _checksum(tree := fields["tree"]):
        raise ValueError("its checksum does not match")
    contents = dict(state_tree.unflatten(tree if with_torch else {"root": _without_torch(tree["root"])}, {}))
    contents["pieces"] = [(name, offsets, Location(*where)) for name, offsets, *where in contents["pieces"]]
    if not all(ARCHIVE_NAME.fullmatch(location.archive) for *_, location in contents["pieces"]):
        raise ValueError("it names a file that is not one of the checkpoint's")
    return contents


def require_archives(label: str, needed: Iterable[str], present: Iterable[str]) -> None:
    if missing := set(needed) - set(present):
        raise TensorzipError(f"{label} lacks {min(missing)}; every rank must see the same, whole folder")


def _without_torch(node: Any) -> Any:
    match node:
        case ["torch.Size", *sizes]:
            return ["tuple", *sizes]
        case [str(tag), name] if tag.startswith("torch."):
            return name
        case [tag, *items]:
            return [tag, *map(_without_torch, items)]
    return node


def _checksum(tree: Any) -> int:
    return checksum.crc32(json.dumps(tree, separators=(",", ":")).encode())

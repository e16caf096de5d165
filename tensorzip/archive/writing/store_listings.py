"""What the deltas in a store's folder need. Every object counts, but a process reads each version of it only once."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, cast

from tensorzip.archive.writing import needs
from tensorzip.io.atomic import DRAFT_PREFIX
from tensorzip.io.remote import stores
from tensorzip.io.remote.file import RemoteFile
from tensorzip.io.urls import Url

_FOLDERS_KEPT = 64
_BATCH = 256  # Objects whose ends are fetched at once.
_START_BYTES, _END_BYTES = 4 << 10, 60 << 10  # The end holds the index of most archives.

_base_paths: dict[str, dict[tuple[str, str], str | None]] = {}  # By folder, and then by name and version.


def deltas_beside(url: Url) -> dict[str, list[Url]]:
    """By the path of their base."""
    folder = url.folder
    listed = {
        name: facts
        for name, facts in stores.files_in(folder).items()
        if name != url.name and not name.startswith(DRAFT_PREFIX) and "::" not in name
    }
    keys = {name: (name, stores.version_of(facts)) for name, facts in listed.items()}
    before = _base_paths.get(folder.text, {})
    known = {key: before[key] for name, key in keys.items() if key in before and stores.shows_changes(listed[name])}
    unread = [name for name, key in keys.items() if key not in known]
    for start in range(0, len(unread), _BATCH):
        batch = {name: listed[name] for name in unread[start : start + _BATCH]}
        known |= {keys[name]: base_path for name, base_path in _read(folder, batch)}
    if folder.text not in _base_paths and len(_base_paths) >= _FOLDERS_KEPT:
        _base_paths.clear()
    _base_paths[folder.text] = known
    deltas = defaultdict(list)
    for (name, _), base_path in known.items():
        if base_path is not None:
            deltas[base_path].append(url.with_name(name))
    return deltas


def _read(folder: Url, listed: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str | None]]:
    """The bulk reads only save requests: whatever they do not bring is fetched as for any other read."""
    starts = stores.read_parts(folder, listed, slice(_START_BYTES))
    others = {name for name, start in starts.items() if not needs.may_be_archive(io.BytesIO(start.data), name)}
    yield from ((name, None) for name in others)
    archives = {name: facts for name, facts in listed.items() if name not in others}
    longer = {name: archives[name] for name in archives if name in starts and archives[name]["size"] > _START_BYTES}
    ends = stores.read_parts(folder, longer, slice(-_END_BYTES, None))
    for name in archives:
        url = Url((folder / name).text, folder.options, is_read_whole=False)
        fetched = [pieces[name] for pieces in (starts, ends) if name in pieces]
        with suppress(FileNotFoundError, IsADirectoryError, PermissionError), RemoteFile(url, fetched) as file:
            yield name, needs.of(cast(BinaryIO, file), name).base_path

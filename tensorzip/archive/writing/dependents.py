"""Finding the deltas that need a file. A delta does not tell its base, so the file's folder is searched."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tensorzip.archive.deltas import bases
from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.writing import local_listings, needs
from tensorzip.archive.writing.local_listings import real
from tensorzip.io import streams
from tensorzip.io.identity import identify
from tensorzip.io.urls import Url

_NO_INDEX = FileNotFoundError, IsADirectoryError, PermissionError, ValueError


def beside(file: Path | Url) -> Sequence[Path | Url]:
    """A link is written through, so the deltas beside its target count too."""
    if isinstance(file, Url):
        with suppress(PermissionError):  # Some may write where they may not list.
            return _in_store(file)
        return []
    return _find([file], home := real(file).parent, [file.parent, home]) if file.is_file() else []


def of_files_in(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """Of those that exist. A folder can be a base, so the deltas beside it count too."""
    files = [file for path in paths if (file := folder / path).is_file() and not file.is_symlink()]
    return _find(files, home := real(folder), {home.parent, *(file.parent for file in files)}) if files else []


def _find(files: Iterable[Path], home: Path, searched: Iterable[Path]) -> list[Path]:
    """The deltas in the searched folders that need one of the files in `home`, or a folder that takes tensors from it.

    A path such as `..` leads somewhere wherever a delta has strayed to, and that folder may be a whole disk. So a delta
    of a folder above `home` counts only if it takes values from one of the files.
    """
    replaced = set(map(real, files))
    plain = [file for file in replaced if not _is_archive(file)]  # A folder takes no tensors from its archives.
    holders = {folder for file in plain for folder in file.parents}
    above = holders.intersection(home.parents)
    found: set[Path] = set()
    for folder in set(map(real, searched)):
        deltas_of = local_listings.deltas_in(folder, replaced)
        found.update(*(deltas_of.get(each, ()) for each in replaced | (holders - above)))
        for delta in set[Path]().union(*(deltas_of.get(each, ()) for each in above)) - found:
            with suppress(FileNotFoundError):
                if any(needs.may_take_values(delta, file) for file in plain):
                    found.add(delta)
    return sorted(delta for delta in found - replaced if needs.of_path(delta).base_path is not None)


def _in_store(url: Url) -> list[Url]:
    from tensorzip.archive.writing import store_listings
    from tensorzip.io.remote import stores

    if url.is_on_the_web or not (facts := stores.look(url)):
        return []
    own, found = identify([url]), []
    for base_path, deltas in store_listings.deltas_beside(url).items():
        if own & identify(_objects_of(base_path, url)):
            found += deltas
        elif set(base_path.split("/")) <= {".", ".."} and facts["type"] != "directory" and not _is_archive(url):
            found += [delta for delta in deltas if needs.may_take_values(delta, url)]
    return sorted(found, key=str)


def _objects_of(base_path: str, neighbour: Url) -> Iterator[object]:
    """With its shards. An index is known by its name here, since opening every base would cost requests."""
    from tensorzip.archive.reading import input_files

    for place in bases.places_of(base_path, neighbour):
        yield place
        if place.name.removesuffix(SUFFIX).endswith(".json"):
            with suppress(*_NO_INDEX), streams.open_path(place) as index:
                index.read()  # Here a failed transfer raises, whereas `files_of` would pass over it.
                yield from input_files.files_of(index)


def _is_archive(path: Path | Url) -> bool:
    if isinstance(path, Url):
        path = Url(path.text, path.options, is_read_whole=False)
    with suppress(OSError), streams.open_path(path) as file:
        return needs.starts_as_archive(file)
    return False

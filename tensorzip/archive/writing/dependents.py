"""Finding the deltas that need a file. A delta does not tell its base, so the file's folder is searched."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tensorzip.archive.deltas import bases
from tensorzip.archive.writing import local_listings, needs
from tensorzip.archive.writing.local_listings import real
from tensorzip.io.identity import identify
from tensorzip.io.urls import Url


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


def _is_archive(path: Path) -> bool:
    with suppress(OSError), path.open("rb", 0) as file:
        return needs.starts_as_archive(file)
    return False


def _in_store(url: Url) -> list[Url]:
    from tensorzip.archive.writing import store_listings
    from tensorzip.io.remote import stores

    if url.is_on_the_web or not stores.look(url):
        return []
    own = identify([url])
    deltas = {url.with_name(name): base_path for name, base_path in store_listings.deltas_beside(url).items()}
    return [delta for delta, base_path in deltas.items() if own & identify(bases.places_of(base_path, delta))]

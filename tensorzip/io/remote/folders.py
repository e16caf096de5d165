"""A folder behind a URL is worked on as a temporary local copy."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from tensorzip.errors import TensorzipError
from tensorzip.io.remote import stores, uploads
from tensorzip.io.remote.file import RemoteFile
from tensorzip.io.urls import Url


@contextmanager
def downloaded(url: Url) -> Iterator[Path]:
    with TemporaryDirectory(prefix="tensorzip-") as private:
        (folder := Path(private, "folder")).mkdir()
        for name in stores.files_in(url, is_recursive=True):
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise TensorzipError(f"{str(url)!r} lists {name!r}, which is outside it")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with RemoteFile(url / name) as source, (folder / name).open("wb") as copy:
                shutil.copyfileobj(source, copy, 4 << 20)
        yield folder


@contextmanager
def uploading(url: Url) -> Iterator[Path]:
    """The files go up one by one once the block has ended well. A link goes as the file that it leads to."""
    with TemporaryDirectory(prefix="tensorzip-") as private:
        yield (folder := Path(private, "folder"))
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                uploads.upload(path, url / path.relative_to(folder).as_posix())

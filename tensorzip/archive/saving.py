"""Saving tensors to an archive."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorzip.archive.format.options import Options
from tensorzip.archive.reading.open_archive import OpenArchive, StoredTensor
from tensorzip.archive.writing import contents
from tensorzip.archive.writing.contents import Contents
from tensorzip.archive.writing.new_archive import NewArchive
from tensorzip.io import streams
from tensorzip.io.identity import FileId, identify
from tensorzip.io.streams import File


def save(
    file: File,
    tensors: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    quality: int = 1,
    metadata: Mapping[str, Any] | None = None,
    base: Any = None,
    backend: str = "auto",
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    chunks: Sequence[int] | Mapping[str, Sequence[int] | None] | None = None,
    abs_error: float | Mapping[str, float | None] | None = None,
    rel_error: float | Mapping[str, float | None] | None = None,
    pointwise_error: float | Mapping[str, float | None] | None = None,
) -> None:
    """Write a .tzip archive. Equal tensors are stored once. A path is replaced only when the new file is whole.

    Args:
        file: A path, a URL, or a binary file object, which need not be seekable.
            Its name may not end in .safetensors, .npy or .npz.
        tensors: A mapping, or an iterable of (name, tensor), which is taken one tensor at a time.
        metadata: Anything that JSON holds, and NumPy's scalars and arrays, in a dict.
        base: A checkpoint, as a file in any format that `load` reads or as a mapping. Only what differs from it is
            stored, and loading then needs it.
        storage_options: For fsspec, if the file or the base is a URL.
        chunks: As for `compress`: one shape for every tensor, or a mapping with the shapes of some.
        abs_error, rel_error, pointwise_error: As for `compress`: one bound for every tensor of floats but an
            optimizer's, or a mapping with the bounds of any.
    """
    file, base = streams.with_options(file, base, options=storage_options)
    options = Options(
        backend,
        threads,
        quality=quality,
        chunks=chunks,
        abs_error=abs_error,
        rel_error=rel_error,
        pointwise_error=pointwise_error,
    )
    write(file, contents.of(tensors, metadata), options, base)


def write(file: Any, given: Contents, options: Options, base: Any) -> None:
    """What `save` and `save_state` do once their arguments are parsed."""
    if isinstance(given.tensors, Mapping) and (complaint := options.unused(given.tensors.__contains__)):
        raise ValueError(complaint)
    if (needed := _files_needed_by(given.tensors)) and needed & identify([streams.path_of(file) or file]):
        raise ValueError("file is a base or a shard of the archive that is being saved, which could not be read again")
    with NewArchive(file, options, base, given.metadata) as archive:
        archive.add_contents(given)


def _files_needed_by(tensors: Any) -> set[FileId]:
    """The bases and shards of the open archives that these tensors have yet to be read from."""
    if isinstance(tensors, OpenArchive):
        return tensors.needed_files
    listed = tensors.values() if isinstance(tensors, dict) else ()
    return {file for tensor in listed if isinstance(tensor, StoredTensor) for file in tensor.archive.needed_files}

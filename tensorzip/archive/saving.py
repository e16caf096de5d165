"""Saving tensors to an archive."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorzip import backend as backends
from tensorzip.archive.deltas import bases, in_memory
from tensorzip.archive.format import index
from tensorzip.archive.format.options import ByName
from tensorzip.archive.format.writer import Writer
from tensorzip.archive.reading import inputs
from tensorzip.archive.states import optimizers
from tensorzip.archive.writing import contents, outputs
from tensorzip.archive.writing.metadata import check_metadata
from tensorzip.archive.writing.new_archive import NewArchive
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.common import arguments, float_modes
from tensorzip.errors import TensorzipError, warn
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles, identify, regular_file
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
    file, base = streams.with_options(file, base, storage_options)
    if isinstance(tensors, str | bytes) or hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(f"tensors must be a mapping or (name, tensor) pairs, not {type(tensors).__name__}")
    tensors, metadata = contents.in_full(tensors, metadata)
    by_name = ByName(chunks=chunks, abs_error=abs_error, rel_error=rel_error, pointwise_error=pointwise_error)
    if isinstance(tensors, Mapping) and (complaint := by_name.unused(tensors)):
        raise ValueError(complaint)
    if (needed := in_memory.files_needed_by(tensors)) and needed & identify([streams.path_of(file) or file]):
        raise ValueError("file is a base or a shard of the archive that is being saved, which could not be read again")
    with create(file, quality, metadata, base, backend, threads, by_name, _module_versions(tensors)) as archive:
        archive.set_state_tree(tree := getattr(tensors, "__dict__", {}).get("state_tree"))  # A `FlatState` has one.
        if by_name.has_single_bound and isinstance(tensors, Mapping):
            by_name.spared = optimizers.spared(tensors, archive.metadata, tree)
        if isinstance(tensors, dict) and not any(map(_is_on_a_device, tensors.values())):
            archive.add_all(tensors)
            return
        for pair in tensors.items() if isinstance(tensors, Mapping) else tensors:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"tensors must be (name, tensor) pairs, but one is a {type(pair).__name__}")
            archive[pair[0]] = pair[1]
            del pair  # So that a generator's next tensor need not fit in memory beside this one.


def _is_on_a_device(tensor: Any) -> bool:
    """Such tensors are copied to the host, so they must be taken one at a time."""
    kind = getattr(getattr(tensor, "device", None), "type", None)  # torch's
    return kind != "cpu" if kind else Resident.of(tensor) is not None


def _module_versions(tensors: Any) -> dict[str, Any] | None:
    """A state dict's `_metadata`, without which torch takes each module for its oldest version."""
    versions = getattr(tensors, "_metadata", None)
    try:
        return check_metadata(versions) if isinstance(versions, Mapping) else None
    except TypeError as error:
        warn(f"the state dict's _metadata is left out, since {error}")
        return None


def second_writer(path: Any) -> TensorzipError:
    return TensorzipError(f"{str(path)!r} is locked: another writer is adding to it")


def _refuse_if_growing(file: File) -> None:
    """Replacing a file would lose what a writer is adding to it."""
    if isinstance(path := streams.path_of(file), Path) and regular_file(path):
        with suppress(OSError), path.open("rb", 0) as opened:
            if opened.read(len(index.SIGNATURE)) == index.MAGIC + bytes([index.GROWING]):
                from tensorzip.io import locks

                if not locks.acquire(opened.fileno()):
                    raise second_writer(path)


@float_modes.standard
def create(
    file: File,
    quality: Any,
    metadata: Any,
    base: Any,
    backend: Any,
    threads: Any,
    by_name: ByName,
    module_versions: Any = None,
) -> NewArchive:
    quality, threads = arguments.integer("quality", quality, 0, 2), pool.check(threads)
    metadata = check_metadata({} if metadata is None else metadata)
    backends.check(backend)
    _refuse_if_growing(file)
    with OpenFiles() as stack:
        opened_base, replaced = inputs.open_base(base, stack, threads), identify([file])
        if replaced & (stack.ids | in_memory.files_behind(base)):
            raise ValueError(
                "file is the base itself, or a file that the base needs; a delta written over it could never be loaded"
            )
        outputs.check_archive_name(file)
        is_a_copy = in_memory.is_in_memory(base) and replaced and streams.path_of(file)
        if opened_base and is_a_copy and in_memory.is_stored_in(opened_base.tensors, file):
            warn("the base is what the file held until now, so the tensors are stored whole")
            opened_base = None
        opened_base = bases.for_writing(opened_base, inputs.path_behind(file))
        writer = Writer(
            stack.enter_context(streams.for_writing(file)), quality, opened_base, backend, threads, by_name=by_name
        )
        writer.index.module_versions = module_versions
        return NewArchive(writer, metadata, base, stack.pop_all())

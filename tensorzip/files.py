"""Saving, loading and checking files of tensors."""

import warnings
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple, overload

from tensorzip import arguments, bases, inputs, memory
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.archive.writer import Writer
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.model import Checkpoint
from tensorzip.gpu import Resident
from tensorzip.handles import OpenArchive
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.streams import File
from tensorzip.new_archive import NewArchive, check_metadata


def save(
    file: File,
    tensors: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    quality: int = 1,
    metadata: Mapping[str, Any] | None = None,
    base: Any = None,
    backend: str = "auto",
    threads: int | None = None,
) -> None:
    """Write a .tzip archive. Equal tensors are stored once. A path is replaced only when the new file is whole.

    Args:
        file: A path, or a binary file object, which need not be seekable.
        tensors: A mapping, or an iterable of (name, tensor), which is taken one tensor at a time.
        metadata: Anything that JSON holds, in a dict.
        base: A checkpoint, as a file in any format that `load` reads or as a mapping. Only what differs from it is
            stored, and loading then needs it.
    """
    if isinstance(tensors, str | bytes) or hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(f"tensors must be a mapping or (name, tensor) pairs, not {type(tensors).__name__}")
    with _create(file, quality, metadata, base, backend, threads, _module_versions(tensors)) as archive:
        if isinstance(tensors, dict) and not any(map(_is_on_a_device, tensors.values())):
            archive._add_all(tensors)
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
        warnings.warn(f"the state dict's _metadata is left out, since {error}", stacklevel=3)
        return None


def _create(
    file: File, quality: Any, metadata: Any, base: Any, backend: Any, threads: Any, module_versions: Any = None
) -> NewArchive:
    quality, threads = arguments.integer("quality", quality, 0, 2), pool.check(threads)
    metadata = check_metadata({} if metadata is None else metadata)
    backends.check(backend)
    with OpenFiles() as stack:
        opened_base, replaced = inputs.open_base(base, stack, threads), identify([file])
        if replaced & (stack.ids | bases.files_behind(base)):
            raise ValueError(
                "file is the base itself, or a file that the base needs; a delta written over it could never be loaded"
            )
        is_a_copy = bases.is_in_memory(base) and replaced and streams.path_of(file)
        if opened_base and is_a_copy and bases.is_stored_in(opened_base.tensors, file):
            warnings.warn("the base is what the file held until now, so the tensors are stored whole", stacklevel=3)
            opened_base = None
        writer = Writer(stack.enter_context(streams.for_writing(file)), quality, opened_base, backend, threads)
        writer.index.module_versions = module_versions
        return NewArchive(writer, metadata, base, stack.pop_all())


def load(
    file: File,
    *,
    framework: str = "numpy",
    base: Any = None,
    max_bytes: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Every tensor of a file, in order. The format is told by the contents, and no pickle's code is ever run.

    It reads .tzip, the bytes of `compress`, safetensors and its sharded index, .npy, .npz, .tflite, images, and
    torch, Torch7, Caffe and Paddle checkpoints. A file of one unnamed tensor loads under the key "tensor".

    Args:
        framework: "numpy", "torch" or "pillow": the kind of arrays to return.
        base: The checkpoint that a delta was saved against.
        max_bytes: The most that the tensors may take together. By default, the size of this machine's memory.
    """
    options = {"framework": framework, "base": base, "max_bytes": max_bytes, "backend": backend, "threads": threads}
    with _naming(file), OpenArchive(file, options) as archive:
        tensors = archive._read_all()
    if archive._metadata is None:
        return tensors
    state_dict: Any = OrderedDict(tensors)
    state_dict._metadata = archive._metadata
    return state_dict  # type: ignore[no-any-return]


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except TensorzipError as error:
        if path := streams.path_of(file):
            error.add_note(f"while reading {str(path)!r}")
        raise


@overload
def open(file: File, mode: Literal["r"] = "r", **options: Any) -> OpenArchive: ...
@overload
def open(file: File, mode: Literal["w"], **options: Any) -> NewArchive: ...
def open(file: File, mode: str = "r", **options: Any) -> OpenArchive | NewArchive:
    """Open a file to read parts of it, with the options of `load`; or with mode "w" to write, with those of `save`.

    >>> with open(path, "w") as archive:  # doctest: +SKIP
    ...     archive["weight"] = weight
    >>> with open(path) as archive:  # doctest: +SKIP
    ...     rows = archive["weight"][100:200]
    """
    is_reading = arguments.choice("mode", mode, ("r", "w")) == "r"
    defaults = {"framework": "numpy", "max_bytes": None} if is_reading else {"quality": 1, "metadata": None}
    chosen: dict[str, Any] = {**defaults, "base": None, "backend": "auto", "threads": None}
    if unknown := options.keys() - chosen.keys():
        raise TypeError(f"open() with mode {mode!r} takes no argument {min(unknown)!r}")
    chosen |= options
    if not is_reading:
        return _create(file, **chosen)
    with _naming(file):
        return OpenArchive(file, chosen)


@contextmanager
def open_checkpoint(
    file: File, base: Any = None, max_bytes: int | None = None, threads: int | None = None
) -> Iterator[Checkpoint]:
    """Any format's tensors, as lazy sources."""
    with ExitStack() as stack:
        options = inputs.read_options(stack, "numpy", base, max_bytes, "auto", threads)
        yield inputs.as_checkpoint(inputs.open_for_tensors(file, stack, options))


class Verdict(NamedTuple):
    faults: dict[str, str]  # By the name of each damaged tensor.
    missing_base: str | None  # Of a delta that was checked without it.


def verify(file: File, *, base: Any = None, max_bytes: int | None = None, threads: int | None = None) -> Verdict:
    """Decode everything, and keep nothing. A damaged index raises."""
    with ExitStack() as stack:
        reader, faults = inputs.open_ours(file, stack, base, threads, max_bytes), {}
        claimed = 0
        for number in range(len(reader.index.blobs)):
            try:
                stored = reader.blob(number, "")
                if max_bytes is not None:  # Nothing is kept, so the machine's memory is no limit.
                    memory.check_claim(claimed := claimed + stored.header.nbytes, max_bytes)
                stored.check()
            except CorruptDataError as error:
                faults[number] = str(error)
        damaged = {name: faults[entry.blob] for name, entry in reader.index.tensors.items() if entry.blob in faults}
        unnamed = faults.keys() - {entry.blob for entry in reader.index.tensors.values()}
        damaged |= {f"(part {number} of the file)": faults[number] for number in sorted(unnamed)}
        return Verdict(damaged, reader.index.base if base is None else None)

"""Loading every tensor of a file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from tensorzip.archive.format.options import FOR_READING, Options, parse_keywords
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.reading.open_archive import OpenArchive, fill
from tensorzip.common import float_modes
from tensorzip.errors import TensorzipError
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles
from tensorzip.io.streams import File


@float_modes.standard
def load(
    file: File,
    *,
    framework: str = "numpy",
    device: Any = None,
    base: Any = None,
    out: Any = None,
    keep_palette: bool = False,
    max_bytes: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Every tensor of a file, in order. The format is told by the contents, and no pickle's code is ever run.

    It reads .tzip, the bytes of `compress`, safetensors and its sharded index, .npy, .npz, .tflite, images, and
    torch, Torch7, Caffe and Paddle checkpoints. A file of one unnamed tensor loads under the key "tensor",
    and the images of a folder under their paths in it.

    Args:
        framework: "numpy", "torch" or "pillow": the kind of arrays to return.
        device: Such as "cuda" or "cpu": return torch tensors there. Weights are decoded on the GPU that they go to.
        base: The checkpoint that a delta was saved against.
        out: A mapping of tensors to fill and return, with the file's names, shapes and dtypes. It may be `base` itself.
            If a base is passed, either every tensor is filled or none has changed.
        keep_palette: Give the indices of an image file that has a palette, such as a label mask, and not its colours.
        max_bytes: The most that the tensors may take together. By default, the size of this machine's memory.
        storage_options: For fsspec, if the file or the base is a URL.
    """
    if out is not None and not isinstance(out, Mapping):
        raise TypeError(f"out must be a mapping of tensors, such as a model's state_dict(), not {type(out).__name__}")
    if out is not None and device is not None:
        raise ValueError("device= cannot go with out=, whose tensors stay where they are")
    file, base = streams.with_options(file, base, options=storage_options)
    options = Options(backend, threads, framework, device, max_bytes)
    with naming(file), OpenArchive(file, options, base, keep_palette=keep_palette) as archive:
        if out is None:
            return archive.read_all()
        fill(archive, out)
    return cast("dict[str, Any]", out)


@contextmanager
def naming(file: File) -> Iterator[None]:
    try:
        yield
    except TensorzipError as error:
        if path := streams.path_of(file):
            error.add_note(f"while reading {str(path)!r}")
        raise


@contextmanager
def open_to_load(
    caller: str, file: File, keywords: Mapping[str, Any], opener: type[Opener] = Opener
) -> Iterator[OpenArchive]:
    """With the keywords of `load`, for a caller that will read everything: a URL is fetched in large requests."""
    with naming(file), OpenArchive(*parse_keywords(caller, file, keywords, FOR_READING), opener) as archive:
        yield archive


@contextmanager
def open_checkpoint(file: File) -> Iterator[Checkpoint]:
    """Any format's tensors, as lazy sources."""
    with OpenFiles() as stack:
        yield Opener(stack, Options()).open_tensors(file)

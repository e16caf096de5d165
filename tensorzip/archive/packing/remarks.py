"""What there is to say of a file or a folder that has been packed."""

from collections import Counter
from typing import Any, BinaryIO

from tensorzip.formats import detect, foreign, misnamed_files
from tensorzip.formats.model import TENSOR_SUFFIXES
from tensorzip.io import file_objects, streams, views
from tensorzip.io.ranges import RandomReader

_CHECKPOINT_SUFFIXES = (*TENSOR_SUFFIXES, ".pt", ".pth")
_SIGNATURE_BYTES = 128  # A file that ends sooner may be cut before anything that tells its format.
_HARDLY = 0.95  # Of the input's size.
_BYTES_FOR_A_FILE = 1024  # Below this, a file seldom saves what its place in an archive costs.


class Counted:
    """An output that counts what is written to it, which a pipe cannot tell."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.name, self.size = file, getattr(file, "name", None), 0

    def write(self, data: Any) -> None:
        file_objects.write_all(self._file, data)
        self.size += memoryview(data).nbytes

    def flush(self) -> None:
        streams.flush(self._file)


def damage_of(name: str, reader: RandomReader) -> str | None:
    """Why a file that starts as a checkpoint, or is named as one, cannot be loaded."""
    located = detect.locate(file := views.as_file(reader))
    if located.damage or located.spans or located.is_complete or not name.lower().endswith(_CHECKPOINT_SUFFIXES):
        return located.damage
    head = reader.read(0, min(reader.size, foreign.HEAD_BYTES)) if reader.size else b""
    if failure := misnamed_files.describe(head):
        return f"it is {failure}"
    if len(head) < _SIGNATURE_BYTES and detect.format_of(file) in (None, "zip"):
        return "it is cut short, or is no checkpoint" if head else "it is empty"
    return None


def on_size(label: str, readers: list[RandomReader], stored: int) -> str | None:
    """Why the archive of these files is no smaller than they are, or hardly so."""
    size = sum(reader.size for reader in readers)
    if stored < _HARDLY * size:
        return None
    compressed = Counter[tuple[str, bool]]()
    for reader in readers:
        if (found := detect.describe(views.as_file(reader))) and found.is_compressed:
            compressed[found.description, found.nature == "wrapper"] += reader.size
    if 2 * compressed.total() > size:
        [((description, is_wrapper), _)] = compressed.most_common(1)
        why = f"it is {description}, which is compressed already"
        if len(readers) > 1:
            why = f"most of it is compressed already, such as {description}"
        why += "; unpack it first, and compress what it holds" if is_wrapper else ""
    elif stored < size:
        return None
    elif size < _BYTES_FOR_A_FILE * max(len(readers), 1):
        why = "there is too little to save what the archive's index and checksums take"
    else:
        why = "no pattern was found in its bytes, as with noise, or with data that is compressed or encrypted"
    how = "no" if stored >= size else "hardly"
    return f"the archive of {label} is {how} smaller than the input ({stored:,} bytes for {size:,}): {why}"

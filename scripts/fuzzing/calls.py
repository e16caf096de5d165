"""The ways in which a careful user might read data that came from a stranger."""

import io
from pathlib import Path

import tensorzip as tz
from fuzzing import archives, foreign
from tensorzip.archive import verifying
from tensorzip.archive.format import layout, packed
from tensorzip.archive.format.options import Options
from tensorzip.archive.reading.inputs import Opener
from tensorzip.common import memory
from tensorzip.formats import detect
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor.frame import MemoryFrame

MAX_BYTES = 2 << 20


def decompress(data: bytes) -> None:
    tz.decompress(data, max_bytes=MAX_BYTES)


def decompress_to_pillow(data: bytes) -> None:
    is_image = "image" in MemoryFrame(memoryview(data)).header.attributes  # Otherwise Pillow is the caller's mistake.
    tz.decompress(data, max_bytes=MAX_BYTES, framework="pillow" if is_image else "numpy")


def index(data: bytes) -> None:
    _read_last_row(tz.CompressedTensor.from_bytes(data, max_bytes=MAX_BYTES))


def _read_last_row(tensor: tz.CompressedTensor) -> None:
    tensor[-1 if tensor.shape and tensor.shape[0] else ...]


def zoom(data: bytes) -> None:
    tz.fractal.decode(data, scale=2 << data[-1] % 2, max_bytes=MAX_BYTES)


def load(data: bytes) -> None:
    tz.load(io.BytesIO(data), max_bytes=MAX_BYTES, base=archives.BASE)


def update_in_place(data: bytes) -> None:
    live = {name: tensor.copy() for name, tensor in archives.BASE.items()}
    try:
        tz.load(io.BytesIO(data), max_bytes=MAX_BYTES, base=live, out=live)
    except (tz.TensorzipError, ValueError) as error:
        if any(tensor.tobytes() != archives.BASE[name].tobytes() for name, tensor in live.items()):
            raise AssertionError("an update that failed has changed the weights") from error
        if isinstance(error, tz.TensorzipError):  # Otherwise it has other names or shapes.
            raise


def load_state(data: bytes) -> None:
    tz.load_state(io.BytesIO(data), max_bytes=MAX_BYTES)


def load_beside_shards(data: bytes) -> None:
    file = io.BytesIO(data)
    file.name = Path(foreign.shard_folder().name, "index.json")
    tz.load(file, max_bytes=MAX_BYTES)


def open_and_index(data: bytes) -> None:
    with tz.open(io.BytesIO(data), max_bytes=MAX_BYTES, base=archives.BASE) as archive:
        for tensor in archive.values():
            _read_last_row(tensor)


def info(data: bytes) -> None:
    tz.info(data, max_bytes=MAX_BYTES)


def verify(data: bytes) -> None:
    if verifying.verify(io.BytesIO(data), max_bytes=MAX_BYTES).faults:
        raise tz.CorruptDataError("some tensors are damaged")


def salvage(data: bytes) -> None:
    tz.salvage(io.BytesIO(data), rescued := io.BytesIO())
    try:
        layout.read(RandomReader(rescued))
    except tz.CorruptDataError as error:
        raise AssertionError("what was rescued has no sound index") from error


def append(data: bytes) -> None:
    with tz.open(io.BytesIO(data), "a") as archive:
        if "added" not in archive:
            archive["added"] = archives.BASE["a"]


def restore(data: bytes) -> None:
    with OpenFiles() as stack:
        reader = Opener(stack, Options(max_bytes=MAX_BYTES), archives.BASE).open_archive(io.BytesIO(data))
        files = [member for member in reader.index.folder or () if member.frames is not None] or [None]
        parts = [part for member in files for part in packed.open_parts(reader, member)]
        memory.check_claim(sum(part.header.nbytes for part in parts), MAX_BYTES)
        packed.restore(parts, io.BytesIO(), None, None)


def locate_tensors(data: bytes) -> None:
    """What `tensorzip compress` does to find the tensors in a file."""
    if not detect.locate(io.BytesIO(data)).spans:
        raise tz.CorruptDataError("it is packed as plain bytes")

"""What compressed data holds, and how it was compressed."""

import io
import mmap
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tensorzip import arrays
from tensorzip.archive.format.index import BARE_TENSOR
from tensorzip.archive.format.members import Tree
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.codecs import registry
from tensorzip.common import dtypes, float_modes, lazy
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles
from tensorzip.io.urls import Url
from tensorzip.tensor.compressed import CompressedTensor

if TYPE_CHECKING:
    from tensorzip.archive.reading.distributed_tensors import DistributedCheckpoint

_DAMAGED = "damaged"


@float_modes.standard
def info(
    data_or_file: Any, *, max_bytes: int | None = None, storage_options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Describe compressed data, or a file in any format that `load` reads, without decoding it.

    For one tensor, "codecs" counts the chunks by how they were coded, such as "channels > colour > median > blocks",
    and "codec" is the commonest of those. For an archive or another format, "tensors" has such a dict for each name.
    A tensor whose values were rounded within a bound is "lossy", and has that bound as "abs_error" or
    "pointwise_error".
    The archive of a folder also has "files", with the size of each by its path, and "links", with the target of each.
    A link to a file is in both.
    In a delta, the file has "base" and "base_path", and each tensor that matched has its match's name as "base".
    In a damaged archive, the file and each tensor concerned have a further key, "damage", that says what is wrong.
    Some other formats must be decoded to be described, and `max_bytes` limits that as it does for `load`.

    >>> info(compress(np.arange(10_000)))["shape"]
    (10000,)
    """
    source = bytes(data_or_file) if isinstance(data_or_file, CompressedTensor) else data_or_file
    [source] = streams.with_options(source, options=storage_options, is_read_whole=False)
    if not streams.path_of(source) and (isinstance(source, mmap.mmap) or not hasattr(source, "read")):
        source = io.BytesIO(source if type(source) is bytes else arrays.byte_view(source))
    with OpenFiles() as stack:
        options = Options(backend="cpu", max_bytes=max_bytes)
        try:
            file = stack.enter_context(streams.for_reading(source))
        except (IsADirectoryError, PermissionError):  # Windows says the latter of a folder.
            if described := _describe_folder(source, stack, options):
                return described
            raise
        found = Opener(stack, options).open(file, inputs.path_behind(source))
        if isinstance(found, Checkpoint):
            tensors = {name: _describe_uncompressed(tensor) for name, tensor in found.tensors.items()}
            return _describe_file(found.format, tensors, found.metadata, None, file.seek(0, io.SEEK_END))
        entries, folder = found.index.tensors, found.index.folder
        parts = found.index.file if folder is None else found.index.packed_frames()
        numbers = {entry.frame for entry in entries.values()} | set(parts or ())
        frames = {number: _describe_frame(found, number) for number in sorted(numbers)}
        tensors = {name: _oriented(frames[number], turned) for name, (number, turned) in entries.items()}
        if found.is_bare_frame:
            if damage := tensors[BARE_TENSOR].get("damage"):
                raise CorruptDataError(damage)
            return tensors[BARE_TENSOR]
        if inputs.packs_distributed(found) and found.index.base is None:
            from tensorzip.archive.reading import distributed_tensors

            with suppress(CorruptDataError):  # The frames tell of the damage.
                tensors = _describe_distributed(distributed_tensors.of_packed(found))
        nbytes = None if parts is None else sum(frames[number]["nbytes"] for number in parts)
        described = _describe_file("tzip", tensors, found.index.metadata, nbytes, found.file.size)
        described |= {"base": found.index.base, "holds_file": parts is not None}
        if folder is not None:
            files = Tree(folder).files()
            sizes = {each.path: sum(frames[n]["nbytes"] for n in each.frames or ()) for each in folder}
            described["files"] = {path: sizes[file.path] for path, file in files.items()}
            described["links"] = {each.path: each.link for each in folder if each.link is not None}
        if found.index.base is not None:
            described["base_path"] = found.index.base_path
        damage = next((each["damage"] for each in frames.values() if "damage" in each), None)
        return described | ({"damage": damage} if damage else {})


def _describe_folder(source: Any, stack: OpenFiles, options: Options) -> dict[str, Any] | None:
    """Only a distributed checkpoint's has a description."""
    from tensorzip.archive.reading import distributed_tensors

    folder = streams.path_of(source)
    if not folder or not (isinstance(folder, Url) or folder.is_dir()):
        return None
    if not (found := distributed_tensors.of_folder(folder, stack, options)):
        return None
    tensors, size = _describe_distributed(found), sum(found.archive(name).file.size for name in found.files)
    damage = next((each["damage"] for each in tensors.values() if "damage" in each), None)
    return _describe_file(found.format, tensors, {}, None, size) | ({"damage": damage} if damage else {})


def _describe_distributed(found: "DistributedCheckpoint") -> dict[str, Any]:
    tensors = {}
    for name, (dtype, shape, shards) in found.layouts.items():
        frames = [(found.archive(place.archive), place.name) for _, place in shards]
        parts = [_describe_frame(reader, reader.index.tensors[own].frame) for reader, own in frames]
        nbytes, stored = (sum(part[key] for part in parts) for key in ("nbytes", "compressed_nbytes"))
        codecs = sum((Counter(part["codecs"]) for part in parts), Counter[str]())
        tensors[name] = _describe(dtype, shape, parts[0]["chunk_shape"] if parts else shape, nbytes, stored, codecs)
        tensors[name] |= next(({"damage": part["damage"]} for part in parts if "damage" in part), {})
    return tensors


def _describe_file(
    format: str, tensors: dict[str, Any], metadata: Any, nbytes: int | None, size: int
) -> dict[str, Any]:
    nbytes = sum(tensor["nbytes"] for tensor in tensors.values()) if nbytes is None else nbytes
    sizes = {"nbytes": nbytes, "compressed_nbytes": size, "ratio": nbytes / size}
    return {"format": format, "tensors": tensors, "metadata": metadata, **sizes, "base": None, "holds_file": False}


def _describe_uncompressed(tensor: Source) -> dict[str, Any]:
    shape, nbytes = tuple(tensor.shape), lazy.nbytes(tensor)
    return _describe(tensor.dtype, shape, shape, nbytes, nbytes, Counter())


def _oriented(described: dict[str, Any], is_transposed: bool) -> dict[str, Any]:
    return described | {key: described[key][:: -1 if is_transposed else 1] for key in ("shape", "chunk_shape")}


def _describe_frame(reader: Reader, number: int) -> dict[str, Any]:
    try:
        stored = reader.frame(number)
    except CorruptDataError as error:
        unknown = _describe(dtypes.UNSIGNED[1], (), (), 0, sum(reader.index.frames[number].sizes), Counter([_DAMAGED]))
        return unknown | {"dtype": "unknown", "damage": str(error)}
    header, codecs, damage = stored.header, Counter[str](), dict[str, str]()
    stored.expect(range(header.chunk_count))
    prefix, loss = "" if header.sub_filter_axis is None else "sub > ", dict[str, Any]()
    for number_in_frame in range(header.chunk_count):
        try:
            codec = registry.for_chunk(chunk := stored.read_chunk(number_in_frame))
            steps, bound = codec.describe(chunk)
            codecs[prefix + steps] += 1
            loss |= {"lossy": True} if codec.is_lossy else {}
            loss |= {bound[0]: max(bound[1], loss.get(bound[0], 0))} if bound else {}
        except CorruptDataError as error:
            codecs[_DAMAGED] += 1
            damage = damage or {"damage": str(error)}
    shapes = header.shape, header.chunk_shape
    described = _describe(header.stored_dtype, *shapes, header.nbytes, stored.compressed_nbytes, codecs) | damage
    described |= loss
    return described | ({} if (base := reader.index.frames[number].base) is None else {"base": base})


def _describe(
    dtype: DType, shape: Shape, chunk_shape: Shape, nbytes: int, compressed_nbytes: int, codecs: Counter[str]
) -> dict[str, Any]:
    return {
        "dtype": dtypes.display_name(dtype),
        "shape": shape,
        "chunk_shape": chunk_shape,
        "nbytes": nbytes,
        "compressed_nbytes": compressed_nbytes,
        "ratio": nbytes / compressed_nbytes if compressed_nbytes else 1.0,
        "codec": codecs.most_common(1)[0][0] if codecs else "none",
        "codecs": dict(codecs.most_common()),
        "lossy": False,
    }

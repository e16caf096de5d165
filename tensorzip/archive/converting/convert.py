"""Moving tensors or pixels from one file format to another, a piece at a time."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.converting import chunk_shapes, to_png
from tensorzip.archive.converting.from_folder import open_folder, tensor_files, tensors_only
from tensorzip.archive.converting.progress import Meter
from tensorzip.archive.format import packed
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.packing import pack
from tensorzip.archive.reading import distributed_folder, images, input_files, inputs
from tensorzip.archive.reading.distributed_tensors import DistributedCheckpoint
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.states import optimizers
from tensorzip.archive.writing.contents import Contents
from tensorzip.archive.writing.new_archive import NewArchive
from tensorzip.common import lazy, memory
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.errors import TensorzipError
from tensorzip.formats import detect, numpy, safetensors
from tensorzip.formats.model import UNNAMED, Checkpoint, summary
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles
from tensorzip.io.text import some
from tensorzip.io.urls import Url
from tensorzip.pictures.reading import image_files
from tensorzip.pictures.reading.image_folder import ImageFolder, LazyImage

FORMATS = ("tzip", "safetensors", "npy", "npz", "png", "tar", "tar.gz")

_INDEX_BYTES = 4096
_MUCH_LARGER = 1.5
_PLAIN_PIXELS = [{"mode": mode} for mode in ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F")]


def convert(
    source: Path | Url | BinaryIO,
    target: BinaryIO | to_png.OpenFolder,
    kind: str,
    *,
    names: Sequence[str] | None = None,
    keep_palette: bool = False,
    layout: str | None = None,
    bounds: Mapping[str, Any] | None = None,
    base: Path | Url | None = None,
    progress: Callable[[int, int], None] | None = None,
    **keywords: Any,
) -> list[str]:
    """Write the tensors of a file, or the images of a folder, in one of `FORMATS`; return notes on what was left out.

    `names` picks some of the tensors. `base` is the source's if that is a delta, and otherwise the target's.
    With `keep_palette`, a palette image gives its indices and not its colours. `bounds` are keywords of `save`,
    and `keywords` are the other `Options`. Only PNG can go to a folder, and takes a `layout`.
    """
    notes: list[str] = []
    options, path = Options(**keywords), inputs.path_behind(source)
    with OpenFiles() as stack:
        if isinstance(file := stack.enter_context(inputs.file_or_folder(source)), Path | Url):
            found: Reader | Checkpoint = open_folder(file, stack, names, keep_palette, options, notes)
        elif detect.format_of(file) == "image":
            found = _open_image(file, keep_palette, options.max_bytes)
        else:
            opener = Opener(stack, options, base, source)
            opener.follow_bases(found := opener.open(file, path), path)
        if isinstance(found, Reader):
            is_packed_delta = found.index.base is not None and found.index.packed_frames()
            if is_packed_delta and kind == "tzip" and not (names or bounds or callable(target)):
                packed.check_total(found)
                pack.make_whole(found, target, progress)
                return notes
            if found.index.folder is not None and not inputs.packs_distributed(found):
                files = (member for member in found.index.folder if member.is_file)
                notes.append(tensors_only([member.path for member in files if not member.has_tensors]))
            found = opener.unpack(found, path)
        checkpoint = inputs.as_checkpoint(found)
        if keep_palette and checkpoint.format == "image" and not isinstance(checkpoint.tensors[UNNAMED], LazyImage):
            raise TensorzipError("--keep-palette needs the image file itself; decompress this archive first")
        if checkpoint.left_out and not names:
            raise TensorzipError(
                f"converting this would leave out tensors: {summary(checkpoint.left_out)}. "
                "To convert others, pick them with --tensor NAME"
            )
        tensors = picked = _pick(checkpoint.tensors, names, None if callable(target) else kind)
        if not picked and (checkpoint.state is None or kind != "tzip"):
            raise TensorzipError("this holds no tensors, so there is nothing to convert")
        if options.max_bytes is not None:  # Otherwise the tensors may be larger than memory.
            for total in itertools.accumulate(map(lazy.nbytes, picked.values())):
                memory.check_claim(total, options.max_bytes)
        metadata, is_folder = dict(checkpoint.metadata), checkpoint.format == "images"
        pictures = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, LazyImage)}
        if progress:
            meter = Meter(progress)
            tensors = {name: _watch(meter, tensor) for name, tensor in tensors.items()}
        if checkpoint.base is not None:
            base = None
        elif base and kind != "tzip":
            raise TensorzipError("--base has no use here: this is not a delta, and only .tzip can become one")

        notes += _beside_the_tensors(checkpoint, picked, kind, bool(names))
        if is_folder and kind not in ("tzip", "png"):
            metadata |= images.metadata_of(pictures)
        spared = optimizers.spared(checkpoint.tensors, metadata, checkpoint.state) if bounds else set()
        if exact := [name for name in picked if name in spared]:
            notes.append(f"an optimizer's tensors were left exact, since rounding harms training: {some(exact)}")
        as_png = to_png.Writer(metadata, keep_palette, layout, options.threads)
        kept: Collection[str] = to_png.KEYS_USED if kind == "png" else metadata.keys()
        if callable(target):
            as_png.to_folder(target, picked, progress)
        elif kind == "png":
            as_png.to_file(target, *next(iter(picked.items())))
        elif kind == "tzip":
            if isinstance(found, Reader) and not found.index.packed_frames():
                chunks = chunk_shapes.as_stored(picked)
            else:
                chunks = {} if bounds else chunk_shapes.of_batches(picked, options)
            given = Contents(tensors, metadata, checkpoint.module_versions, None if names else checkpoint.state, spared)
            if pictures:
                given = given._replace(tensors=_one_at_a_time(tensors, pictures if keep_palette else {}))
            elif checkpoint.module_versions is not None or checkpoint.state is not None:
                given = given._replace(tensors=dict(tensors))  # Threads share the small tensors of a dict.
            for_writing = replace(options, max_bytes=None, chunks=chunks or None, **bounds or {})
            with NewArchive(target, for_writing, base, metadata) as archive:
                archive.add_contents(given)
                archive.metadata |= images.metadata_of(pictures) if is_folder else {}
        elif kind == "safetensors":
            safetensors.write(target, tensors, metadata)
            if encoded := [key for key, value in metadata.items() if not isinstance(value, str) and not is_folder]:
                notes.append(f"safetensors metadata is text, so these became JSON: {some(encoded)}")
        else:
            kept = _write_bare(target, kind, tensors, metadata)
        if lost := [key for key in metadata if key not in kept]:
            notes.append(f".{kind} cannot hold this metadata, which was left out: {some(lost)}")

        if isinstance(found, Reader):
            rounded_again = [name for name in picked if bounds and name not in spared]
            notes += _on_rounding(found, rounded_again if kind == "tzip" else picked, kind)
        if kind == "tzip" and not callable(target) and (growth := _growth(source, target, checkpoint, pictures)):
            notes.append(growth)

    if paletted := [name for name, picture in pictures.items() if picture.facts.has_palette]:
        which = some(paletted) if is_folder else "this image"
        if not keep_palette:
            notes.append(f"the palette of {which} became its colours; for a label mask's indices, use --keep-palette")
        elif kind not in ("tzip", "png"):
            notes.append(f".{kind} holds the indices of {which}, but cannot hold the palette")
    return notes


def _beside_the_tensors(
    checkpoint: Checkpoint, tensors: Mapping[str, Source], kind: str, is_part: bool
) -> Iterator[str]:
    """A note for each thing of the input's, other than its metadata, that the output will lack."""
    has_values = checkpoint.state is not None
    if isinstance(checkpoint, DistributedCheckpoint):
        has_values = checkpoint.has_plain_values
        if checkpoint.other_files:
            yield f"left out, as no part of the distributed checkpoint: {some(checkpoint.other_files)}"
    if has_values and (is_part or kind != "tzip"):
        yield "only tensors were kept, not the state's tree and its plain values"
    if checkpoint.format == "tflite":
        yield "only the constant tensors were kept, not the model's graph or the scales of its quantized tensors"
    if kind == "tzip":
        return
    if any(entry not in ({}, {"version": 1}) for entry in (checkpoint.module_versions or {}).values()):
        yield f".{kind} cannot hold the versions of torch's modules (the state dict's _metadata)"
    if checkpoint.format == "tzip" and kind != "png":
        images = {name: each.attributes.get("image") for name, each in tensors.items() if isinstance(each, LazyTensor)}
        if marked := [name for name, image in images.items() if image and image not in _PLAIN_PIXELS]:
            yield f"only the values were kept, not the palette, colour space or orientation, of {some(marked)}"


def _on_rounding(reader: Reader, names: Iterable[str], kind: str) -> Iterator[str]:
    """A note for each bound that these tensors were stored within. They must have been read."""
    by_bound = defaultdict(list)
    for name in names:
        if chunks := reader.rounded.get(reader.index.tensors[name].frame):
            key, bound = max(chunks.values())
            by_bound[f"{bound:.6g}{' of each value' if key == 'pointwise_error' else ''}"].append(name)
    outcome = "the new error adds to that, and only the new bound is recorded"
    outcome = outcome if kind == "tzip" else f".{kind} cannot record that"
    for within, rounded in by_bound.items():
        yield f"the input holds {some(rounded)} rounded within {within}; {outcome}"


def _growth(
    source: Path | Url | BinaryIO, target: BinaryIO, checkpoint: Checkpoint, pictures: Mapping[str, LazyImage]
) -> str | None:
    """A note if an archive is larger than its input by more than an index takes."""
    if not isinstance(source, Path) or not streams.can_seek(target):
        return None
    if source.is_file() and checkpoint.format != "sharded":
        size = source.stat().st_size
    elif pictures and len(pictures) == len(checkpoint.tensors):
        size = sum(picture.path.stat().st_size for picture in pictures.values() if picture.path)
    else:
        return None
    if (stored := target.tell()) < size + _INDEX_BYTES:
        return None
    if checkpoint.base is not None:
        why = "the input is a delta, and the output needs no base"
    elif pictures:
        why = "it holds every decoded pixel exactly, which takes more than the images' own compression"
    else:
        why = "its tensors are compressed afresh and exactly, which saves less than the input's own form did"
    times = f", or {stored / size:.1f} times as many" if stored >= _MUCH_LARGER * size > 0 else ""
    return f"the output is no smaller than the input ({stored:,} bytes for {size:,}{times}): {why}"


def files_read(source: Path | Url | BinaryIO, max_bytes: int | None = None) -> list[Path | Url | BinaryIO | None]:
    """All that the source may be read from."""
    if isinstance(source, Path) and source.is_dir() and (folder := ImageFolder(source)).images:
        distributed = folder.others if distributed_folder.is_checkpoint(folder.others) else ()
        return [source / name for name in (*folder.images, *tensor_files(source, folder), *distributed)]
    return input_files.files_of(source, max_bytes)


def _open_image(file: BinaryIO, keep_palette: bool, max_bytes: int | None) -> Checkpoint:
    image = image_files.read(file, max_bytes)
    return Checkpoint("image", {UNNAMED: LazyImage(lambda: image, keep_palette=keep_palette)}, image.appearance)


def _one_at_a_time(tensors: Mapping[str, Source], as_indices: Mapping[str, LazyImage]) -> Iterator[tuple[str, Any]]:
    """A writer surveys a dict first, which would decode each picture twice."""
    for name, tensor in tensors.items():
        has_indices = name in as_indices and as_indices[name].facts.has_palette
        yield name, as_indices[name].decode().paletted if has_indices else tensor


def _pick(tensors: Mapping[str, Source], names: Sequence[str] | None, kind: str | None) -> Mapping[str, Source]:
    if missing := [name for name in names or () if name not in tensors]:
        raise TensorzipError(f"no tensor is named {some(missing)}; the names are {some(list(tensors))}")
    picked = {name: tensors[name] for name in names} if names else tensors
    if kind in ("npy", "png") and len(picked) != 1:
        choice = f"; pick one with --tensor NAME from {some(list(picked))}" if picked else ""
        choice += ", or name a folder for them all: OUT/ --to png" if picked and kind == "png" else ""
        raise TensorzipError(f"a .{kind} file holds one tensor, not {len(picked):,}{choice}")
    return picked


def _write_bare(
    target: BinaryIO, kind: str, tensors: Mapping[str, Source], metadata: dict[str, Any]
) -> Collection[str]:
    """Write a format that has little or no room for metadata, and return the keys that it has room for."""
    if kind in ("tar", "tar.gz"):
        from tensorzip.formats.paddle import checkpoints  # `tarfile` is slow to import

        checkpoints.write(target, tensors, metadata, gzipped=kind == "tar.gz")
        return checkpoints.KEYS_USED
    if kind == "npz":
        numpy.write_npz(target, tensors)
        return ()
    [(name, tensor)] = tensors.items()
    numpy.write_npy(target, tensor, name)
    return ()


def _watch(meter: Meter, tensor: Source) -> Source:
    if isinstance(tensor, LazyImage) and tensor.path:  # its size is not known until it is decoded
        return meter.watch(tensor, tensor.path.stat().st_size)
    return meter.watch(tensor, lazy.nbytes(tensor))

"""The inputs that no argument names: the shards behind a model's index."""

import io
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from tensorzip.archive import restore
from tensorzip.cli.messages import say
from tensorzip.errors import TensorzipError
from tensorzip.files import inputs
from tensorzip.formats import detect, sharded
from tensorzip.io import streams
from tensorzip.io.identity import identify
from tensorzip.io.streams import Url

_LARGEST_PACKED_INDEX = 1 << 25


def files_of(checkpoint: Path | Url | BinaryIO | None) -> list[Path | Url | BinaryIO | None]:
    return [checkpoint, *shards_of(checkpoint)]


def base_for(source: Path | Url | BinaryIO, base: Path | Url | None) -> Path | Url | None:
    """`base`, unless the source is among its files, as when a glob takes it in: its archive would then need itself."""
    if base is None or not identify(files_of(source) if isinstance(source, Path) else [source]) & identify(
        files_of(base)
    ):
        return base
    say(f"note: {getattr(source, 'name', source)} is the base, so it is stored whole")
    return None


def shards_of(checkpoint: Path | Url | BinaryIO | None) -> list[Path | Url]:
    """Empty, unless this is the index of a sharded model, as it is or as `compress` left it."""
    path = inputs.path_behind(checkpoint)
    with suppress(OSError, TensorzipError), ExitStack() as stack:  # whoever reads it next will say what is wrong
        if path and _can_be_read_twice(checkpoint):
            file = _unpacked_if_small(stack.enter_context(streams.for_reading(checkpoint)), stack)
            if detect.format_of(file) == "sharded":
                return sharded.shard_paths(file, path)
    return []


def _can_be_read_twice(source: Path | Url | BinaryIO | None) -> bool:
    if isinstance(source, Url):  # It would be fetched twice.
        return False
    return source.is_file() if isinstance(source, Path) else source is not None and streams.can_seek(source)


def _unpacked_if_small(file: BinaryIO, stack: ExitStack) -> BinaryIO:
    with suppress(TensorzipError):  # it is not a packed file
        parts = restore.open_parts(inputs.open_ours(file, stack, None, 1))
        if len(parts) == 1 and parts[0].header.nbytes <= _LARGEST_PACKED_INDEX:
            restore.restore(parts, unpacked := io.BytesIO(), 1, None)
            return unpacked
    return file

"""Which classes load weights, and which of a folder's files hold them."""

import fnmatch
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

import transformers

from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.errors import CorruptDataError, TensorzipError

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def is_model(model_class: Any) -> bool:
    """A model's class of Transformers, or an auto class for models."""
    kinds = transformers.PreTrainedModel, transformers.models.auto.auto_factory._BaseAutoModelClass
    return isinstance(model_class, type) and issubclass(model_class, kinds)


def is_stock(model_class: Any) -> bool:
    """Other code may read any file, at any time."""
    return getattr(model_class, "__module__", "").startswith("transformers.")


def subfolder_in(options: Mapping[str, Any]) -> str:
    return os.fspath(options.get("subfolder") or "")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(PurePosixPath(name).name, pattern) for pattern in patterns)


def weight_files(variant: str | None, use_safetensors: bool | None) -> dict[str, str]:
    """For each file of all the weights that Transformers looks for, in its order, the index that may stand for it."""
    infix = f".{variant}" if variant else ""
    kinds = [("model", "safetensors", use_safetensors is not False), ("pytorch_model", "bin", not use_safetensors)]
    return {f"{stem}{infix}.{end}": f"{stem}.{end}.index{infix}.json" for stem, end, is_wanted in kinds if is_wanted}


def find_weights(
    files: FolderFiles, variant: str | None, use_safetensors: bool | None
) -> tuple[list[str], dict[str, Any]]:
    """The files that Transformers would choose, and their index if they have one."""
    choices = weight_files(variant, use_safetensors)
    for whole, index in choices.items():
        if whole in files and not is_outdated(files, whole, index):
            return [whole], {}
        if index in files:
            shards, contents = _read_index(files, index)
            if missing := [name for name in shards if name not in files]:
                raise TensorzipError(f"shard {missing[0]!r} is missing from {files.label}")
            return shards, contents
    raise TensorzipError(f"{files.label} has no weights: none of {', '.join([*choices, *choices.values()])}")


def is_outdated(files: FolderFiles, whole: str, index: str) -> bool:
    """`save_pretrained` deletes the weights that it replaces, but does not know their archives."""
    if not (whole in files and files.has_own_archive(whole) and index in files):
        return False
    shards, _ = _read_index(files, index)
    if not all(name in files for name in shards):
        return False
    if any(map(files.has_own_archive, shards)):
        raise TensorzipError(f"{files.label} has archives of both {whole} and the shards in {index}; remove the older")
    return True


def _read_index(files: FolderFiles, name: str) -> tuple[list[str], dict[str, Any]]:
    try:
        index = json.loads(files.read(name))
        return sorted({PurePosixPath(shard).as_posix() for shard in index["weight_map"].values()}), index
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptDataError(f"{name} in {files.label} is not the index of a sharded model: {error}") from error

"""Letting a library load from a temporary folder, which stays for as long as the result may read it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import transformers

from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.integrations.transformers.model_files import (
    WEIGHTS,
    is_model,
    is_outdated,
    is_stock,
    matches,
    subfolder_in,
    weight_files,
)

_NEVER_READ = ("optimizer*.pt", "consolidated*.pth", "tf_model*.h5", "flax_model*.msgpack", "*.onnx", "*.onnx_data")


class _Unpacked:
    """A temporary folder that lasts as long as this object, or until the program ends."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tensorzip-"))
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def keep_for(self, owners: Iterable[Any]) -> None:
        """Nothing is set on the owners, so they pickle as before."""
        for owner in owners:
            try:
                weakref.finalize(owner, id, self)
            except TypeError:  # Its end cannot be seen, so the folder lasts as long as this class.
                weakref.finalize(_Unpacked, id, self)


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # A forked worker leaves it to its parent.
        for parent, subfolders, _ in os.walk(folder):
            for path in (Path(parent, name) for name in subfolders):
                if not path.is_symlink():
                    path.chmod(0o700)  # It may have been stored as read-only.
        shutil.rmtree(folder, ignore_errors=True)


def unpack_and_load(files: FolderFiles, model_class: Any, model_args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    unpacked = _Unpacked()
    folder = unpacked.path / (PurePosixPath(files.label).name.removesuffix(".tzip").strip(".") or "model")
    try:
        files.restore(_needed(files, model_class, options), folder)
        loaded = model_class.from_pretrained(str(folder), *model_args, **options)
    except BaseException:
        unpacked.remove()
        raise
    result = loaded[0] if isinstance(loaded, tuple) else loaded
    parts = _parts_of(result)
    # Other code may find files through `name_or_path` later, as does Wav2Vec2 for the adapter of another language.
    needs_name = not is_stock(type(result)) or any(matches(name, ["adapter.*"]) for name in files.names)
    for part in () if needs_name else parts:
        _rename(part, str(folder), files.label)
    if not needs_name and _is_done_with_its_files(result, options):
        unpacked.remove()
    else:
        unpacked.keep_for(parts)
    return loaded


def _needed(files: FolderFiles, model_class: Any, options: Mapping[str, Any]) -> list[str]:
    """All but the large files that this class is known not to read."""
    prefix, inner = files.prefix_of(subfolder_in(options)), files.under(subfolder_in(options))
    choices = weight_files(options.get("variant"), None) if is_model(model_class) else {}
    outdated = {prefix + whole for whole, index in choices.items() if is_outdated(inner, whole, index)}
    names = [name for name in files.names if name not in outdated]
    runs_own_code = options.get("trust_remote_code") and any(name.endswith(".py") for name in names)
    if not is_stock(model_class) or (runs_own_code and is_model(model_class)):
        return names

    def is_read(name: str) -> bool:
        if matches(name, WEIGHTS):
            place = name.removesuffix(PurePosixPath(name).name)
            is_another_model = place not in ("", prefix) and f"{place}config.json" in files
            return is_model(model_class) and not is_another_model
        return not matches(name, _NEVER_READ) and (not name.endswith(".gguf") or "gguf_file" in options)

    return list(filter(is_read, names))


def _parts_of(result: Any) -> list[Any]:
    """What a caller may keep without the rest, such as a model's layers or a processor's tokenizer."""
    if isinstance(result, torch.nn.Module):
        return list(result.modules())
    held = getattr(result, "__dict__", {}).values()
    return [result, *(each for each in held if hasattr(each, "from_pretrained") and not isinstance(each, type))]


def _rename(part: Any, folder: str, label: str) -> None:
    """The name is saved with adapters, where that of a temporary folder would be of no use."""
    for each in part, getattr(part, "config", None), *getattr(part, "peft_config", {}).values():
        for field in "name_or_path", "base_model_name_or_path":
            if getattr(each, field, None) == folder:
                setattr(each, field, label)


def _is_done_with_its_files(result: Any, options: Mapping[str, Any]) -> bool:
    """A mapped file outlives its name, except on Windows. Offloaded weights are read by name, as is a vocabulary."""
    return (
        os.name == "posix"
        and isinstance(result, transformers.PreTrainedModel)
        and not options.get("trust_remote_code")
        and "disk" not in (getattr(result, "hf_device_map", None) or {}).values()
    )

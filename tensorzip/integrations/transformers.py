"""Loading a Transformers model from a compressed folder, a tensor at a time."""

import copy
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import transformers

from tensorzip import arrays
from tensorzip.archive.reading import to_device
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.arrays import devices
from tensorzip.common import dtypes
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io.identity import OpenFiles
from tensorzip.io.streams import File

__all__ = ["from_pretrained"]

_NOT_FOR_THE_CONFIG = ("dtype", "torch_dtype", "quantization_config")  # It would take them for its own fields.


def from_pretrained(
    path: File, model_class: Any, *model_args: Any, base: Any = None, device: Any = None, **options: Any
) -> Any:
    """What `model_class.from_pretrained` gives for the folder that was compressed. No weights are written to disk.

    Args:
        path: A folder's archive, or a folder in which any file may have been replaced by its own archive.
        model_class: A model's class or an auto class, such as `transformers.AutoModelForCausalLM`.
        base: The checkpoint or folder that a delta was made against.
        device: Where the whole model goes, such as "cuda". Its weights are decoded there.
        options: Those of `model_class.from_pretrained`, such as `dtype`.
    """
    kind = arrays.kind_for("torch", {}) if device is None else devices.kind_on(device)
    if device is not None and options.get("device_map") is not None:
        raise ValueError("pass either device= or device_map=, not both")
    with OpenFiles() as stack:
        files = FolderFiles(path, options.pop("subfolder", ""), base, stack)
        settings = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _write_settings(files, settings, with_code=bool(options.get("trust_remote_code")))
        config, options = _configure(files, settings, model_class, options)
        if not issubclass(model_class, transformers.PreTrainedModel):
            model_class, config = _resolve_auto_class(model_class, config, options)
        if options.get("generation_config") is None and model_class.can_generate():
            options["generation_config"] = _generation_config(files, settings)
        weights = _find_weights(files, config, options.pop("variant", None), options.pop("use_safetensors", None))
        state = {name: _Weight(source, kind) for name, source in weights.items()}
        options |= {} if device is None else {"device_map": {"": torch.device(kind.device)}}
        loaded = model_class.from_pretrained(None, *model_args, config=config, state_dict=state, **options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # With `output_loading_info`.
    model.name_or_path = model.config.name_or_path = files.label
    return loaded


class _Weight:
    """Like the slice of a safetensors file that Transformers expects, it is read only when it is indexed.

    So each weight is cast or moved before many others are decoded.
    """

    def __init__(self, source: Source, kind: arrays.Kind) -> None:
        self._source, self._kind, self.shape = source, kind, torch.Size(source.shape)
        self.dtype = arrays.torch_dtype(dtypes.resolve(source.dtype))

    def __getitem__(self, index: Any) -> Any:
        tensor = to_device.read({"": self._source}, self._kind, "auto", None)[""]
        return tensor if index is ... else tensor[index].clone()  # A view would keep all of it.

    def get_shape(self) -> list[int]:
        return list(self.shape)

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)


def _write_settings(files: FolderFiles, folder: Path, *, with_code: bool) -> None:
    """Transformers reads a configuration, and a model's own code, only from a folder."""
    for name in files.names:
        if name in ("config.json", "generation_config.json") or (
            with_code and name.endswith(".py") and "/" not in name
        ):
            (folder / name).write_bytes(files.read(name))


def _configure(
    files: FolderFiles, folder: Path, model_class: Any, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The configuration, changed by the options that name its fields, and the other options."""
    config = options.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        return config, options
    if config is None and "config.json" not in files:
        raise TensorzipError(f"{files.label} has no config.json; name the model's subfolder=, or pass config=")
    kept = {key: options.pop(key) for key in _NOT_FOR_THE_CONFIG if key in options}
    kept |= {key: options[key] for key in ("trust_remote_code", "code_revision") if key in options}
    options["trust_remote_code"] = bool(options.get("trust_remote_code"))  # With None it would prompt.
    config_class = getattr(model_class, "config_class", None) or transformers.AutoConfig
    config, unused = config_class.from_pretrained(config or folder, return_unused_kwargs=True, **options)
    for key in ("name_or_path", "trust_remote_code"):
        unused.pop(key, None)
    return config, unused | kept


def _generation_config(files: FolderFiles, folder: Path) -> Any:
    if "generation_config.json" in files:
        return transformers.GenerationConfig.from_pretrained(folder)
    if "config.json" in files:  # Older models keep such settings there.
        return transformers.GenerationConfig.from_model_config(json.loads(files.read("config.json")))
    return None


def _resolve_auto_class(auto_class: Any, config: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """An auto class takes no state dict. A model that it builds without weights shows which class it stands for."""
    code = {"trust_remote_code": options.get("trust_remote_code") or False}
    code |= {key: options.pop(key) for key in ["code_revision"] if key in options}
    with torch.device("meta"):
        model = auto_class.from_config(copy.deepcopy(config), **code)
    if type(model.config) is type(config):
        return type(model), config
    text_config = config.get_text_config()  # The language model of a multimodal checkpoint.
    if quantization := getattr(config, "quantization_config", None):
        text_config.quantization_config = quantization
    return type(model), text_config


def _find_weights(
    files: FolderFiles, config: Any, variant: str | None, use_safetensors: bool | None
) -> Mapping[str, Source]:
    """From the files that Transformers would choose, and not from others such as an optimizer's."""
    infix = f".{variant}" if variant else ""
    kinds = [("model", "safetensors")] * (use_safetensors is not False) + [("pytorch_model", "bin")] * (
        not use_safetensors
    )
    names = [name for stem, end in kinds for name in (f"{stem}{infix}.{end}", f"{stem}.{end}.index{infix}.json")]
    if explicit := getattr(config, "transformers_weights", None):
        names = [explicit]
    if (found := next((name for name in names if name in files), None)) is None:
        raise TensorzipError(f"{files.label} has no weights: none of {', '.join(names)}")
    shards = _shards(files, found) if found.endswith(".json") else [found]
    shards += [name for name in getattr(type(config), "extra_files", ()) if name in files]
    return {name: source for shard in shards for name, source in files.tensors(shard).items()}


def _shards(files: FolderFiles, index: str) -> list[str]:
    try:
        shards = sorted(
            {PurePosixPath(name).as_posix() for name in json.loads(files.read(index))["weight_map"].values()}
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptDataError(f"{index} in {files.label} is not the index of a sharded model: {error}") from error
    if missing := [name for name in shards if name not in files]:
        raise TensorzipError(f"shard {missing[0]!r} is missing from {files.label}")
    return shards

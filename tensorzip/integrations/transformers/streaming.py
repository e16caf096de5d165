"""Handing Transformers a plain model's weights one at a time, straight from the archive."""

import copy
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations import is_deepspeed_zero3_enabled

from tensorzip import arrays
from tensorzip.archive.reading import to_device
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.common import dtypes
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError
from tensorzip.integrations.torch import weights_of_layers
from tensorzip.integrations.torch.values import Values
from tensorzip.integrations.torch.weight import CompressedWeight, can_compress, make_compressed, make_plain
from tensorzip.integrations.transformers.model_files import (
    find_weights,
    is_model,
    is_stock,
    matches,
    subfolder_in,
)

# Weights are streamed only with these options, which mean the same for a state dict as for a folder.
_OPTIONS_THAT_FIND_FILES = {"subfolder", "variant", "use_safetensors", "trust_remote_code", "local_files_only"}
_OPTIONS_PASSED_ON = {
    *("dtype", "torch_dtype", "device_map", "max_memory", "low_cpu_mem_usage"),
    *("attn_implementation", "experts_implementation", "output_loading_info"),
}
# And only from a folder whose files have these suffixes, and none of the names that change the model.
_PLAIN_SUFFIXES = {
    *("", ".json", ".yaml", ".jinja", ".model", ".tiktoken", ".py", ".md", ".txt", ".pdf", ".png", ".jpg"),
    *(".safetensors", ".bin", ".pt", ".pth", ".h5", ".msgpack", ".ot", ".onnx", ".gguf"),
}
_CHANGE_THE_MODEL = ("adapter*", "shard-*")


class NotStreamableError(Exception):
    """A configuration and a state dict are not known to give the same model as the folder."""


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


class _KeptWeight(_Weight):
    """Transformers takes the whole of a weight and then casts it. Only then is it read, and at once compressed."""

    def __getitem__(self, index: Any) -> Any:
        return self if index is ... else super().__getitem__(index)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        tensor = super().__getitem__(...).to(*args, **kwargs)
        values = Values.compress(tensor, is_transposed=False) if can_compress(tensor) else None
        return CompressedWeight(values) if values else tensor


def lazy_state(files: FolderFiles, shards: list[str], kind: arrays.Kind, keep_compressed: bool) -> dict[str, _Weight]:
    return {
        name: (_KeptWeight if keep_compressed and name.endswith("weight") else _Weight)(source, kind)
        for shard in shards
        for name, source in files.tensors(shard).items()
    }


def suit_the_layers(model: Any) -> None:
    """Weights are compressed before their layers are known. Some layers want theirs transposed, and some plain."""
    transposed = weights_of_layers(model)
    for weight in model.parameters():
        if isinstance(weight, CompressedWeight) and transposed.get(id(weight)) is not False:
            make_plain(weight)
            if id(weight) in transposed and (values := Values.compress(weight, is_transposed=True)):
                make_compressed(weight, values)


def _require(condition: object) -> None:
    if not condition:
        raise NotStreamableError


def is_plain_call(model_class: Any, model_args: tuple[Any, ...], options: Mapping[str, Any]) -> bool:
    places = options.get("device_map")
    return (
        is_model(model_class)
        and is_stock(model_class)
        and not model_args
        and options.keys() <= _OPTIONS_THAT_FIND_FILES | _OPTIONS_PASSED_ON
        and "disk" not in (places.values() if isinstance(places, Mapping) else [places])
        and not is_deepspeed_zero3_enabled()
    )


def stream(
    files: FolderFiles, model_class: Any, options: Mapping[str, Any], kind: arrays.Kind, keep_compressed: bool
) -> Any:
    _require("adapter_config.json" not in files)  # An auto class looks for it at the top, whatever the subfolder.
    files = files.under(subfolder_in(options))
    beside = [name for name in files.names if "/" not in name]
    _require(all(Path(name).suffix in _PLAIN_SUFFIXES and not matches(name, _CHANGE_THE_MODEL) for name in beside))
    if "config.json" not in files:
        raise TensorzipError(f"{files.label} has no config.json; name the model's subfolder=, or pass config=")
    is_trusted = bool(options.get("trust_remote_code"))
    _require(not (is_trusted and any(name.endswith(".py") for name in files.names)))
    model_class, config, generation_config = _read_settings(files, model_class, is_trusted)
    shards, index = find_weights(files, options.get("variant"), options.get("use_safetensors"))
    state = lazy_state(files, shards, kind, keep_compressed)
    if {options.get("dtype") or options.get("torch_dtype"), config.dtype} <= {None, "auto"}:
        float_dtypes = {weight.dtype for weight in state.values() if weight.is_floating_point()}
        _require(len(float_dtypes) == 1 and "dtype" not in (index.get("metadata") or ()))

    passed_on = {key: value for key, value in options.items() if key in _OPTIONS_PASSED_ON}
    try:
        loaded = model_class.from_pretrained(None, config=config, state_dict=state, **passed_on)
    except ValueError as error:
        _require("offload_folder" not in str(error))  # A `device_map` of "auto" has found too little memory.
        raise
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # With `output_loading_info`.
    if keep_compressed:
        suit_the_layers(model)
    model.name_or_path = model.config.name_or_path = files.label
    if generation_config is not None:
        model.generation_config = generation_config
    return loaded


def _read_settings(files: FolderFiles, model_class: Any, is_trusted: bool) -> tuple[Any, Any, Any]:
    """The model's own class, its configuration and its generation config. Transformers reads them from a folder."""
    is_auto = not issubclass(model_class, transformers.PreTrainedModel)
    with tempfile.TemporaryDirectory(prefix="tensorzip-") as folder:
        for name in "config.json", "generation_config.json":
            if name in files:
                Path(folder, name).write_bytes(files.read(name))
        try:
            config_class = transformers.AutoConfig if is_auto else model_class.config_class
            _require(config_class)
            whole = config = config_class.from_pretrained(folder, trust_remote_code=False)
            if is_auto:
                model_class, config = _resolve_auto_class(model_class, whole)
            source = {"config_file_name": "config.json", "_from_model_config": True}  # As older models have it.
            source = {} if "generation_config.json" in files else source
            can_generate = model_class.can_generate() and hasattr(model_class, "adjust_generation_fn")
            generation = transformers.GenerationConfig.from_pretrained(folder, **source) if can_generate else None
        except (OSError, ValueError) as error:  # Given the folder, the library copes or says what is wrong.
            raise NotStreamableError from error
    fields = ["quantization_config", "transformers_weights", "extra_files", *["auto_map"] * is_trusted]
    parts = whole, whole.get_text_config(decoder=True)
    _require(not any(getattr(part, field, None) for part in parts for field in fields))
    loader = next(each for each in model_class.__mro__ if "from_pretrained" in vars(each))
    _require(loader is transformers.PreTrainedModel and is_stock(model_class))
    return model_class, config, generation


def _resolve_auto_class(auto_class: Any, config: Any) -> tuple[Any, Any]:
    """An auto class takes no state dict. A model that it builds without weights shows which class it stands for."""
    with torch.device("meta"):
        model = auto_class.from_config(copy.deepcopy(config), trust_remote_code=False)
    is_whole = type(model.config) is type(config)  # Or else the language model of a multimodal checkpoint.
    return type(model), config if is_whole else config.get_text_config()

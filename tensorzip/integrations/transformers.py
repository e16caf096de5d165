"""Loading what `from_pretrained` loads, from a compressed folder.

A plain model's weights are streamed from the archive. For anything else the library is given real files.
"""

import copy
import fnmatch
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import torch
import transformers
from transformers.integrations import is_deepspeed_zero3_enabled

from tensorzip import arrays
from tensorzip.archive.reading import to_device
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.arrays import devices
from tensorzip.common import dtypes
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles
from tensorzip.io.streams import File

__all__ = ["from_pretrained"]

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

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_NEVER_READ = ("optimizer*.pt", "consolidated*.pth", "tf_model*.h5", "flax_model*.msgpack", "*.onnx", "*.onnx_data")


def from_pretrained(
    path: File,
    model_class: Any,
    *model_args: Any,
    base: Any = None,
    device: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """What `model_class.from_pretrained` gives for the folder that was compressed.

    Args:
        path: A folder's archive, or a folder in which any file may have been replaced by its own archive. Or a URL.
        model_class: Any class whose `from_pretrained` takes a folder first, such as `transformers.AutoTokenizer`.
        base: The checkpoint or folder that a delta was made against.
        device: Where the whole model goes, such as "cuda". Streamed weights are decoded there.
        options: Those of `model_class.from_pretrained`, such as `dtype`.
    """
    if not callable(getattr(model_class, "from_pretrained", None)):
        raise TypeError(f"model_class must have a from_pretrained method, which {model_class!r} does not")
    kind = arrays.kind_for("torch", {}) if device is None else devices.kind_on(device)
    if device is not None:
        if options.get("device_map") is not None:
            raise ValueError("pass either device= or device_map=, not both")
        options |= {"device_map": {"": torch.device(kind.device)}} if _is_model(model_class) else {"device": device}
    path, base = streams.with_options(path, base, options=storage_options, is_read_whole=False)
    with OpenFiles() as stack:
        files = FolderFiles(path, base, stack)
        with suppress(_NotStreamableError):
            if _is_plain_call(model_class, model_args, options):
                return _stream(files, model_class, options, kind)
        if streams.is_folder(path) and not any(map(files.has_own_archive, files.names)):
            return model_class.from_pretrained(files.label, *model_args, **options)
        return _unpack_and_load(files, model_class, model_args, options)


def _is_model(model_class: Any) -> bool:
    """A model's class of Transformers, or an auto class for models."""
    kinds = transformers.PreTrainedModel, transformers.models.auto.auto_factory._BaseAutoModelClass
    return isinstance(model_class, type) and issubclass(model_class, kinds)


def _is_stock(model_class: Any) -> bool:
    """Other code may read any file, at any time."""
    return getattr(model_class, "__module__", "").startswith("transformers.")


def _subfolder(options: Mapping[str, Any]) -> str:
    return os.fspath(options.get("subfolder") or "")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(PurePosixPath(name).name, pattern) for pattern in patterns)


# Streaming


class _NotStreamableError(Exception):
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


def _require(condition: object) -> None:
    if not condition:
        raise _NotStreamableError


def _is_plain_call(model_class: Any, model_args: tuple[Any, ...], options: Mapping[str, Any]) -> bool:
    places = options.get("device_map")
    return (
        _is_model(model_class)
        and _is_stock(model_class)
        and not model_args
        and options.keys() <= _OPTIONS_THAT_FIND_FILES | _OPTIONS_PASSED_ON
        and "disk" not in (places.values() if isinstance(places, Mapping) else [places])
        and not is_deepspeed_zero3_enabled()
    )


def _stream(files: FolderFiles, model_class: Any, options: Mapping[str, Any], kind: arrays.Kind) -> Any:
    _require("adapter_config.json" not in files)  # An auto class looks for it at the top, whatever the subfolder.
    files = files.under(_subfolder(options))
    beside = [name for name in files.names if "/" not in name]
    _require(all(Path(name).suffix in _PLAIN_SUFFIXES and not _matches(name, _CHANGE_THE_MODEL) for name in beside))
    if "config.json" not in files:
        raise TensorzipError(f"{files.label} has no config.json; name the model's subfolder=, or pass config=")
    is_trusted = bool(options.get("trust_remote_code"))
    _require(not (is_trusted and any(name.endswith(".py") for name in files.names)))
    model_class, config, generation_config = _read_settings(files, model_class, is_trusted)
    shards, index = _find_weights(files, options.get("variant"), options.get("use_safetensors"))
    state = {name: _Weight(source, kind) for shard in shards for name, source in files.tensors(shard).items()}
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
            raise _NotStreamableError from error
    fields = ["quantization_config", "transformers_weights", "extra_files", *["auto_map"] * is_trusted]
    parts = whole, whole.get_text_config(decoder=True)
    _require(not any(getattr(part, field, None) for part in parts for field in fields))
    loader = next(each for each in model_class.__mro__ if "from_pretrained" in vars(each))
    _require(loader is transformers.PreTrainedModel and _is_stock(model_class))
    return model_class, config, generation


def _resolve_auto_class(auto_class: Any, config: Any) -> tuple[Any, Any]:
    """An auto class takes no state dict. A model that it builds without weights shows which class it stands for."""
    with torch.device("meta"):
        model = auto_class.from_config(copy.deepcopy(config), trust_remote_code=False)
    is_whole = type(model.config) is type(config)  # Or else the language model of a multimodal checkpoint.
    return type(model), config if is_whole else config.get_text_config()


# Finding weights


def _weight_files(variant: str | None, use_safetensors: bool | None) -> dict[str, str]:
    """For each file of all the weights that Transformers looks for, in its order, the index that may stand for it."""
    infix = f".{variant}" if variant else ""
    kinds = [("model", "safetensors", use_safetensors is not False), ("pytorch_model", "bin", not use_safetensors)]
    return {f"{stem}{infix}.{end}": f"{stem}.{end}.index{infix}.json" for stem, end, is_wanted in kinds if is_wanted}


def _find_weights(
    files: FolderFiles, variant: str | None, use_safetensors: bool | None
) -> tuple[list[str], dict[str, Any]]:
    """The files that Transformers would choose, and their index if they have one."""
    choices = _weight_files(variant, use_safetensors)
    for whole, index in choices.items():
        if whole in files and not _is_outdated(files, whole, index):
            return [whole], {}
        if index in files:
            shards, contents = _read_index(files, index)
            if missing := [name for name in shards if name not in files]:
                raise TensorzipError(f"shard {missing[0]!r} is missing from {files.label}")
            return shards, contents
    raise TensorzipError(f"{files.label} has no weights: none of {', '.join([*choices, *choices.values()])}")


def _is_outdated(files: FolderFiles, whole: str, index: str) -> bool:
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


# Unpacking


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


def _unpack_and_load(files: FolderFiles, model_class: Any, model_args: tuple[Any, ...], options: dict[str, Any]) -> Any:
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
    for part in filter(lambda each: _is_stock(type(result)) and _is_stock(type(each)), parts):
        _rename(part, str(folder), files.label)
    if _is_done_with_its_files(result, options):
        unpacked.remove()
    else:
        unpacked.keep_for(parts)
    return loaded


def _needed(files: FolderFiles, model_class: Any, options: Mapping[str, Any]) -> list[str]:
    """All but the large files that this class is known not to read."""
    prefix, inner = files.prefix_of(_subfolder(options)), files.under(_subfolder(options))
    choices = _weight_files(options.get("variant"), None) if _is_model(model_class) else {}
    outdated = {prefix + whole for whole, index in choices.items() if _is_outdated(inner, whole, index)}
    names = [name for name in files.names if name not in outdated]
    runs_own_code = options.get("trust_remote_code") and any(name.endswith(".py") for name in names)
    if not _is_stock(model_class) or (runs_own_code and _is_model(model_class)):
        return names

    def is_read(name: str) -> bool:
        if _matches(name, _WEIGHTS):
            place = name.removesuffix(PurePosixPath(name).name)
            is_another_model = place not in ("", prefix) and f"{place}config.json" in files
            return _is_model(model_class) and not is_another_model
        return not _matches(name, _NEVER_READ) and (not name.endswith(".gguf") or "gguf_file" in options)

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
        and _is_stock(type(result))
        and not options.get("trust_remote_code")
        and "disk" not in (getattr(result, "hf_device_map", None) or {}).values()
    )

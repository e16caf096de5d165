"""Loading what `from_pretrained` loads, from a compressed folder.

A plain model's weights are streamed from the archive. For anything else the library is given real files.
"""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import torch

from tensorzip import arrays
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.arrays import devices
from tensorzip.integrations.torch import compress_weights
from tensorzip.integrations.transformers.compressing import compressing_as_read
from tensorzip.integrations.transformers.model_files import is_model
from tensorzip.integrations.transformers.streaming import NotStreamableError, is_plain_call, stream
from tensorzip.integrations.transformers.unpacking import unpack_and_load
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles
from tensorzip.io.streams import File

__all__ = ["from_pretrained"]


def from_pretrained(
    path: File,
    model_class: Any,
    *model_args: Any,
    base: Any = None,
    device: Any = None,
    keep_compressed: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """What `model_class.from_pretrained` gives for the folder that was compressed.

    Args:
        path: A folder's archive, or a folder in which any file may have been replaced by its own archive. Or a URL.
        model_class: Any class whose `from_pretrained` takes a folder first, such as `transformers.AutoTokenizer`.
        base: The checkpoint or folder that a delta was made against.
        device: Where the whole model goes, such as "cuda". Streamed weights are decoded there.
        keep_compressed: Run the model from compressed weights, as `compress_weights` makes it. They are compressed
            one by one as they are read.
        options: Those of `model_class.from_pretrained`, such as `dtype`.
    """
    if not callable(getattr(model_class, "from_pretrained", None)):
        raise TypeError(f"model_class must have a from_pretrained method, which {model_class!r} does not")
    kind = arrays.kind_for("torch", {}) if device is None else devices.kind_on(device)
    if device is not None:
        if options.get("device_map") is not None:
            raise ValueError("pass either device= or device_map=, not both")
        options |= {"device_map": {"": torch.device(kind.device)}} if is_model(model_class) else {"device": device}
    if keep_compressed and device is not None and torch.device(device).type != "cpu":
        raise ValueError(f"keep_compressed=True runs a model on the CPU, so it cannot go with device={device!r}")
    path, base = streams.with_options(path, base, options=storage_options, is_read_whole=False)
    with OpenFiles() as stack:
        files = FolderFiles(path, base, stack)
        loaded = _load(path, files, model_class, model_args, options, kind, keep_compressed)
    if keep_compressed:
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"keep_compressed=True is for models, and {type(model).__name__} is not one")
        compress_weights(model)
    return loaded


def _load(
    path: File,
    files: FolderFiles,
    model_class: Any,
    model_args: tuple[Any, ...],
    options: dict[str, Any],
    kind: arrays.Kind,
    keep_compressed: bool,
) -> Any:
    with suppress(NotStreamableError):
        if is_plain_call(model_class, model_args, options):
            return stream(files, model_class, options, kind, keep_compressed)
    with compressing_as_read() if keep_compressed else nullcontext():
        if streams.is_folder(path) and not any(map(files.has_own_archive, files.names)):
            return model_class.from_pretrained(files.label, *model_args, **options)
        return unpack_and_load(files, model_class, model_args, options)

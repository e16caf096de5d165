"""A Paddle archive as tensors and metadata, and any tensors as a Paddle archive."""

import base64
import gzip
import json
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.caffe import layers as caffe
from tensorzip.formats.model import Checkpoint
from tensorzip.formats.paddle import config, converters, tar
from tensorzip.formats.paddle.parameters import records_of
from tensorzip.formats.paddle.values import as_float32

METADATA_KEY = "paddle_configs"
KEYS_USED = (METADATA_KEY, caffe.METADATA_KEY)


def read(file: BinaryIO, max_bytes: int | None) -> Checkpoint:
    parameters = tar.read(file, max_bytes)
    configs = {
        name: base64.b64encode(data).decode()
        for name, (data, values) in parameters.items()
        if data != _plain_config(name, values) or values.dtype != np.float32  # Otherwise `write` makes the same.
    }
    tensors = {name: parameter.values for name, parameter in parameters.items()}
    return Checkpoint("paddle", tensors, {METADATA_KEY: configs} if configs else {})


def write(file: BinaryIO, tensors: Mapping[str, Source], metadata: Mapping[str, Any], gzipped: bool) -> None:
    """A whole Caffe model goes through the converters. Other tensors keep their names, shapes and any configs."""
    if not tensors:
        raise TensorzipError("there are no tensors, and an empty tar file could not be told for a Paddle archive")
    described = _entry(metadata, caffe.METADATA_KEY, list)
    layers = described and caffe.from_checkpoint(tensors, described)
    try:
        if layers:
            parameters = records_of(converters.from_caffe(layers))
        else:
            configs = _entry(metadata, METADATA_KEY, dict)
            parameters = {name: _parameter(name, tensor, configs.get(name)) for name, tensor in tensors.items()}
    except ValueError as error:
        raise TensorzipError(str(error)) from error
    # No name or time in the header, so that the same input gives the same bytes.
    with gzip.GzipFile("", "wb", 6, file, mtime=0) if gzipped else nullcontext(file) as target:
        tar.write(target, parameters)


def _entry(metadata: Mapping[str, Any], key: str, kind: type) -> Any:
    value = metadata.get(key, kind())
    try:
        value = json.loads(value) if isinstance(value, str) else value  # as safetensors holds it
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, kind):
        raise CorruptDataError(f"the metadata {key!r} is not a JSON {kind.__name__}")
    return value


def _parameter(name: str, tensor: Source, encoded: Any) -> tar.Parameter:
    tar.check_name(name)
    values = np.asarray(tensor[...]).view(dtypes.resolve(tensor.dtype))
    if encoded is not None:
        part = f"the config of {name!r} in the metadata"
        try:
            data = base64.b64decode(encoded, validate=True)
        except (ValueError, TypeError) as error:
            raise CorruptDataError(f"{part} is not base64") from error
        kept = config.parse(data, part)
        if (kept.name, config.shape_of(kept)) == (name, values.shape):
            return tar.Parameter(data, values if values.dtype == np.float64 else as_float32(name, values))
    return tar.Parameter(_plain_config(name, values), as_float32(name, values))


def _plain_config(name: str, values: Array) -> bytes:
    return bytes(config.config_class()(name=name, size=values.size, dims=values.shape).SerializeToString())

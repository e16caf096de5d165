"""ParameterConfig, the message that gives a parameter its name and shape."""

import functools
import math
from typing import Any

from tensorzip.errors import CorruptDataError
from tensorzip.formats.containers import protos
from tensorzip.formats.model import fits_an_array

_MESSAGES = {
    "ParameterConfig": {
        1: "required string name",
        2: "required uint64 size",
        3: "double learning_rate = 1",
        4: "double momentum",
        5: "double initial_mean",
        6: "double initial_std = 0.01",
        7: "double decay_rate",
        8: "double decay_rate_l1",
        9: "repeated uint64 dims",
        10: "int32 device = -1",
        11: "int32 initial_strategy",
        12: "bool initial_smart",
        13: "int32 num_batches_regularization = 1",
        14: "bool is_sparse",
        15: "string format",
        16: "bool sparse_remote_update",
        17: "double gradient_clipping_threshold",
        18: "bool is_static",
        19: "uint64 para_id",
        20: "repeated ParameterUpdaterHookConfig update_hooks",
        21: "bool need_compact",
        22: "bool sparse_update",
        23: "bool is_shared",
        24: "uint64 parameter_block_size",
    },
    "ParameterUpdaterHookConfig": {1: "string type", 2: "double sparsity_ratio = 0.6"},
}


@functools.cache
def config_class() -> Any:
    return protos.build("paddle", _MESSAGES)["ParameterConfig"]


def parse(data: bytes, part: str) -> Any:
    """A config whose dims agree with its size. `part` is what errors call it."""
    config = protos.parse(config_class(), data)
    if config is None or not isinstance(config.name, str):  # `protobuf` gives bytes for a name that is not UTF-8
        raise CorruptDataError(f"{part} is not a ParameterConfig with a name and a size")
    shape = shape_of(config)
    if not fits_an_array(shape, 8) or math.prod(shape) != config.size:
        raise CorruptDataError(f"{part} has size {config.size:,}, which does not fit its dims {str(shape)[:200]}")
    return config


def shape_of(config: Any) -> tuple[int, ...]:
    return tuple(config.dims) or (1, config.size)

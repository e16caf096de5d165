"""What lies in front of the Zarr 3 codec. Zarr tells a codec nothing of that, but it decides what the codec may do."""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec
from zarr.core.metadata import ArrayV3Metadata

from tensorzip.common.dtypes import DType

Filters = tuple[dict[str, Any], ...]  # Their metadata, outermost first, with _SHARD where a shard follows one.
_SHARD = {"name": "sharding_indexed"}


class Place(NamedTuple):
    filters: Filters
    is_stored: bool  # Whether the array is being opened, and not created.


class Output(NamedTuple):
    """What the filters really give, which may not be what they declare."""

    dtype: DType
    step: int = 1  # What every value is a multiple of, if the dtype is an integer type.
    is_sharded: bool = False  # Whether it then passes through a shard, which holds only the declared dtype.


def find_place() -> Place | None:
    """The codec's place in the array whose metadata is being built further up the stack, if there is one.

    Only then are all the codecs in view. Pipelines and shards later run each in a task or a thread of its own.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is ArrayV3Metadata.__init__.__code__:
            codecs = next(filter(_is_chain, frame.f_locals.values()))
            is_stored = frame.f_back is not None and frame.f_back.f_code is ArrayV3Metadata.from_dict.__code__
            return Place(tuple(_in_front(codecs)), is_stored)
    return None


def _is_chain(value: object) -> bool:
    return (
        isinstance(value, tuple)
        and any(isinstance(each, ArrayBytesCodec) for each in value)
        and not any(isinstance(each, dict | str) for each in value)
    )


def _in_front(codecs: Sequence[Any]) -> Iterator[dict[str, Any]]:
    is_filtered = False
    while codecs:
        for codec in codecs:
            if isinstance(codec, ArrayArrayCodec):
                is_filtered = True
                yield codec.to_dict()
        codecs = next((getattr(each, "codecs", ()) for each in codecs if isinstance(each, ArrayBytesCodec)), ())
        if codecs and is_filtered:
            yield _SHARD


def changing_values(filters: Filters) -> Filters:
    """All but those that are known only to move values about."""
    return tuple(each for each in filters if each["name"] not in ("transpose", _SHARD["name"]))


def output(filters: Filters, declared: DType) -> Output:
    if not (changing := changing_values(filters)):
        return Output(declared)
    last = changing[-1]
    is_sharded = _SHARD in filters[len(filters) - filters[::-1].index(last) :]
    family, _, name = last["name"].partition(".")
    if family != "numcodecs":
        return Output(declared)
    options = last["configuration"]
    if name == "bitround":
        dropped = np.finfo(declared).nmant - options["keepbits"] if declared.kind == "f" else 0
        return Output(np.dtype(f"i{declared.itemsize}"), 1 << dropped, is_sharded) if dropped else Output(declared)
    return Output(np.dtype(options.get("astype") or options.get("dtype") or declared), 1, is_sharded)

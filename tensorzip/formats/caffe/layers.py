"""A model's layers, and their other form: named tensors, with the rest as metadata."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from tensorzip.common import limits, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError
from tensorzip.formats.caffe import fields, schema
from tensorzip.formats.containers import protos
from tensorzip.formats.model import Checkpoint, fits_an_array

METADATA_KEY = "caffe_layers"
DEFAULT_EPS = 1e-5

_MAX_PARTS = 100_000  # An empty layer or blob takes a few bytes in the file, and hundreds in Python.
_V0_TYPES = {"conv": "Convolution", "innerproduct": "InnerProduct"}
_LEGACY_SHAPE = ("num", "channels", "height", "width")


@dataclasses.dataclass
class Layer:
    """`transpose` is an InnerProduct's flag, and `eps` a BatchNorm's."""

    name: str
    type: str
    blobs: Sequence[Array] = ()
    bottoms: Sequence[str] = ()
    tops: Sequence[str] = ()
    transpose: bool = False
    eps: float = DEFAULT_EPS


def read_layers(file: BinaryIO, max_bytes: int | None = None) -> list[Layer]:
    """Every layer in order, those with no weights included. A repeated name gets "#" and the layer's number."""
    net, size = _parse(file.read()), file.tell()  # The file's bytes are let go before the arrays are made.
    limits.check(len(net.layers) + len(net.layer), _MAX_PARTS, "layers in the Caffe model")
    found = list(_layers(net))
    limits.check(sum(len(blobs) for _, blobs in found), _MAX_PARTS, "blobs in the Caffe model")
    characters = sum(len(layer.name) * len(blobs) for layer, blobs in found)
    limits.check(characters, limits.allowance(size), "characters in the names of the Caffe model's blobs")
    blobs = [blob for _, blobs in found for blob in blobs]
    memory.check_claim(sum(8 * len(blob.double_data) or 4 * len(blob.data) for blob in blobs), max_bytes)
    taken: set[str] = set()
    for index, (layer, blobs) in enumerate(found):
        if blobs:
            while layer.name in taken:
                layer.name += f"#{index}"
            taken.add(layer.name)
            layer.blobs = [_array(blob, f"{layer.name}/{number}") for number, blob in enumerate(blobs)]
    return [layer for layer, _ in found]


def to_checkpoint(layers: Sequence[Layer]) -> Checkpoint:
    tensors = {f"{layer.name}/{number}": blob for layer in layers for number, blob in enumerate(layer.blobs)}
    return Checkpoint("caffe", tensors, {METADATA_KEY: [vars(layer) | {"blobs": len(layer.blobs)} for layer in layers]})


def from_checkpoint(tensors: Mapping[str, Source], described: Any) -> list[Layer] | None:
    """The layers that metadata describes, unless these tensors are not exactly theirs."""
    try:
        names = [[f"{entry['name']}/{n}" for n in range(min(entry["blobs"], len(tensors) + 1))] for entry in described]
        layers = [Layer(**entry) for entry in described]
    except (TypeError, KeyError) as error:
        raise CorruptDataError(f"the metadata {METADATA_KEY!r} does not describe Caffe layers") from error
    if {name for group in names for name in group} != tensors.keys():
        return None
    for layer, group in zip(layers, names, strict=True):
        layer.blobs = [tensors[name][...] for name in group]
    return layers


def _parse(data: bytes) -> Any:
    classes = schema.classes()
    if (net := protos.parse(classes["Net"], data)) is not None:
        return net
    place = "before its first layer"
    for index, (number, name, body, missing) in enumerate(fields.layers(data)):
        part = f"layer {index} ({name!r})"
        if missing:
            raise CorruptDataError(f"the Caffe model is cut short: {part} lacks {missing:,} bytes")
        if protos.parse(classes["Layer" if number == fields.LAYER else "V1Layer"], bytes(body)) is None:
            raise CorruptDataError(f"{part} of the Caffe model is damaged")
        place = f"after {part}"
    raise CorruptDataError(f"the Caffe model is damaged or cut short {place}")


def _layers(net: Any) -> Iterator[tuple[Layer, Any]]:
    for old in net.layers:
        if old.HasField("layer"):
            inner, kind = old.layer, _V0_TYPES.get(_text(old.layer.type), _text(old.layer.type))
        else:
            inner, kind = old, schema.V1_TYPES.get(old.type, f"V1 type {old.type}")
        yield Layer(_text(inner.name), kind, (), *_links(old)), inner.blobs
    for new in net.layer:
        layer = Layer(_text(new.name), _text(new.type), (), *_links(new))
        layer.transpose = new.inner_product_param.transpose
        if math.isfinite(eps := new.batch_norm_param.eps):  # JSON holds no other
            layer.eps = float(str(np.float32(eps)))  # the decimal that the prototxt had
        yield layer, new.blobs


def _links(layer: Any) -> tuple[list[str], list[str]]:
    return list(map(_text, layer.bottom)), list(map(_text, layer.top))


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _array(blob: Any, name: str) -> Array:
    is_legacy = any(map(blob.HasField, _LEGACY_SHAPE))
    shape = tuple(getattr(blob, axis) for axis in _LEGACY_SHAPE) if is_legacy else tuple(blob.shape.dim)
    # `protobuf` hands NumPy a repeated field in one copy.
    values = np.asarray(blob.double_data, np.float64) if blob.double_data else np.asarray(blob.data, np.float32)
    if not shape and not values.size:  # a blob that was never given a shape
        return values
    if min(shape, default=0) < 0 or not fits_an_array(shape, values.itemsize) or math.prod(shape) != values.size:
        raise CorruptDataError(f"blob {name!r} has {values.size:,} values, but its shape is {str(shape)[:200]}")
    return values.reshape(shape)

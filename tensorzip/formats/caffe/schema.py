"""The parts of caffe.proto that bear on weights. Names are bytes here because Caffe never checked their encoding."""

import functools
from typing import Any

from tensorzip.formats.containers import protos

# The V1 types that have weights. The others are known by number.
V1_TYPES = {4: "Convolution", 14: "InnerProduct", 39: "Deconvolution"}

_MESSAGES = {
    "Net": {1: "bytes name", 2: "repeated V1Layer layers", 100: "repeated Layer layer"},
    "Layer": {
        1: "bytes name",
        2: "bytes type",
        3: "repeated bytes bottom",
        4: "repeated bytes top",
        7: "repeated Blob blobs",
        117: "InnerProduct inner_product_param",
        139: "BatchNorm batch_norm_param",
    },
    "V1Layer": {
        1: "V0Layer layer",
        2: "repeated bytes bottom",
        3: "repeated bytes top",
        4: "bytes name",
        5: "int32 type",
        6: "repeated Blob blobs",
    },
    "V0Layer": {1: "bytes name", 2: "bytes type", 50: "repeated Blob blobs"},
    "InnerProduct": {6: "bool transpose"},
    "BatchNorm": {3: "float eps = 1e-5"},
    "Blob": {
        1: "int32 num",
        2: "int32 channels",
        3: "int32 height",
        4: "int32 width",
        5: "repeated float data",
        7: "Shape shape",
        8: "repeated double double_data",
    },
    "Shape": {1: "repeated int64 dim"},
}


@functools.cache
def classes() -> dict[str, Any]:
    return protos.build("caffe", _MESSAGES)
